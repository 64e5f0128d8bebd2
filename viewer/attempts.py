"""Limits on guessing passwords that a stranger cannot turn into a lock-out."""

import math
from time import monotonic

WINDOW_S = 15 * 60
# One address runs out long before the account does, and a known browser is counted by itself.
LIMITS = {"account from address": 5, "address": 20, "account": 30, "known browser": 10}

Key = tuple[str, ...]


def keys_for(account: str, address: str, *, known_browser: bool) -> list[Key]:
    if known_browser:
        return [("known browser", account)]
    return [("account from address", account, address), ("address", address), ("account", account)]


class Attempts:
    """For the event loop only. An attempt counts from its start, so parallel ones count too."""

    def __init__(self) -> None:
        self._times: dict[Key, list[float]] = {}

    def begin(self, keys: list[Key]) -> int:
        """Counts an attempt and returns 0, or returns the seconds until one is allowed."""
        now = monotonic()
        self._times = {
            key: recent
            for key, times in self._times.items()
            if (recent := [then for then in times if then > now - WINDOW_S])
        }
        if spent := [key for key in keys if len(self._times.get(key, ())) >= LIMITS[key[0]]]:
            return math.ceil(max(self._times[key][0] for key in spent) + WINDOW_S - now)
        for key in keys:
            self._times.setdefault(key, []).append(now)
        return 0

    def forgive(self, keys: list[Key]) -> None:
        """Takes back the attempt that succeeded. Earlier failures still count."""
        for key in keys:
            del self._times.get(key, [])[-1:]
