"""The socket, the link that leads to it, and uvicorn."""

import socket
from urllib.parse import quote

import uvicorn
from starlette.types import ASGIApp

from core.errors import MorphoscopeError

DEFAULT_PORTS = range(8050, 8100)
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def listen(host: str, port: int | None) -> socket.socket:
    """Connections queue from here on, so the link works as soon as it is printed."""
    if host not in LOOPBACK:
        raise MorphoscopeError(
            f"Listening on {host} would expose the slides to the network. Use 127.0.0.1, and an "
            "SSH tunnel to reach it from another machine."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in DEFAULT_PORTS if port is None else [port]:
        try:
            return socket.create_server((host, candidate), family=family, backlog=1024)
        except OSError as error:
            reason = error.strerror
    raise MorphoscopeError(
        f"Port {candidate} cannot be used: {reason}. Choose another with --port."
    )


def link(listener: socket.socket, page: str, token: str) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/{page}?token={quote(token, '')}"


def run(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        # An access log would hold the token, and costs a third of a tile's time.
        access_log=False,
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
    )
    uvicorn.Server(config).run([listener])
