"""The addresses under which the server may be reached."""

import ipaddress
import re
import socket
from contextlib import suppress

from starlette.requests import Request
from starlette.responses import Response

from core.errors import MorphoscopeError

LOOPBACK = ("127.0.0.1", "localhost", "::1")

_PUBLIC_URL = re.compile(
    r"https://([a-z0-9.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?((?:/[\w~-][\w.~-]*)*)/?", re.I | re.A
)


class Site:
    """`host` is where it listens; `public_url` is where an HTTPS proxy shows it."""

    def __init__(self, host: str = LOOPBACK[0], public_url: str | None = None) -> None:
        self.host = host
        self.on_network = host not in LOOPBACK
        self.origin: str | None = None
        self.prefix = "/"
        self._names = {*LOOPBACK, host.lower()}
        if self.on_network:
            self._names.add(socket.gethostname().lower())
        if public_url is not None:
            if not (parts := _PUBLIC_URL.fullmatch(public_url)):
                raise MorphoscopeError(
                    f"{public_url} cannot be the public address. Give the proxy's HTTPS address, "
                    "such as https://pathology.example.org/morphoscope/."
                )
            name, port = parts[1].lower(), parts[2]
            self.origin = f"https://{name}" + ("" if port in (None, "443") else f":{port}")
            self.prefix = parts[3] + "/"
            self._names.add(name.strip("[]"))

    @property
    def is_shared(self) -> bool:
        return self.on_network or self.origin is not None

    def answers_to(self, host: str) -> bool:
        """A name that somebody else controls can be pointed at this machine. A number cannot."""
        name, port = _split(host)
        known = name in self._names or (self.on_network and _as_address(name) is not None)
        return known and (port or "0").isdecimal()

    def is_own_origin(self, origin: str, host: str) -> bool:
        return origin == self.origin if self.origin else origin.partition("//")[2] == host

    def cookie_name(self, host: str, purpose: str = "session") -> str:
        """Cookies ignore ports, so two servers on one machine each need their own."""
        port = _split((self.origin or host).rpartition("/")[2])[1]
        return f"morphoscope_{purpose}{self.prefix.replace('/', '_')}{port}"

    def set_cookie(
        self, response: Response, name: str, value: str, lasts_s: int | None = None
    ) -> None:
        secure = self.origin is not None
        response.set_cookie(name, value, lasts_s, path=self.prefix, secure=secure, httponly=True)

    def client_of(self, request: Request) -> str:
        """Only a proxy on this machine is believed, and only the entry that it added itself."""
        peer = request.client.host if request.client else ""
        if self.origin and peer in LOOPBACK:
            forwarded = ",".join(request.headers.getlist("x-forwarded-for"))
            peer = forwarded.rpartition(",")[2].strip() or peer
        if isinstance(address := _as_address(peer), ipaddress.IPv6Address):
            # One subscriber has a whole /64.
            return str(address.ipv4_mapped or address.packed[:8].hex())
        return peer


def _split(host: str) -> tuple[str, str]:
    name, _, port = host.rpartition(":") if host.rfind(":") > host.rfind("]") else (host, "", "")
    return name.strip("[]"), port


def _as_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(name)
    return None
