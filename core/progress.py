"""How long work tells its caller where it is, and how the caller steers it."""

from core.geometry import Box


class Progress:
    """Reports to nobody. The terminal and the worker each subclass it."""

    def update(self, stage: str, done: int = 0, total: int = 0) -> None:
        """Called at least every half second; raises to stop the work. Total 0 means unknown."""

    def spent(self, *, read_s: float, encode_s: float) -> None:
        """Adds one batch's time, to show whether the disk or the encoder sets the pace."""

    def visible(self) -> Box | None:
        """The part of the slide that somebody is looking at."""
        return None


class Within(Progress):
    """Names the larger step that each stage belongs to."""

    def __init__(self, outer: Progress, step: str) -> None:
        self._outer, self._step = outer, step

    def update(self, stage: str, done: int = 0, total: int = 0) -> None:
        self._outer.update(f"{self._step}: {stage}", done, total)

    def spent(self, *, read_s: float, encode_s: float) -> None:
        self._outer.spent(read_s=read_s, encode_s=encode_s)


QUIET = Progress()
