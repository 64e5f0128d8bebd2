"""The one check in front of every route, Dash's included."""

import hashlib
import secrets
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from core.study.people import OWNER
from viewer.listening import LOOPBACK

_LOCKED = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Morphoscope</title>
<body style="font:16px system-ui;background:#14171c;color:#e8eaee;margin:20vh auto;max-width:34em">
<h1>Morphoscope is locked</h1>
<p>Open the link that it printed when it started. The link ends in <code>?token=…</code>,
and is new at each start.</p></body></html>"""


class Guard:
    def __init__(self, app: ASGIApp, *, token: str, script_hashes: list[str]) -> None:
        self._app = app
        self._token = token.encode()
        self._session = hashlib.sha256(b"session " + self._token).hexdigest()
        policy = (
            f"default-src 'self'; script-src 'self' {' '.join(script_hashes)}; "
            "style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
            "worker-src 'self' blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
        )
        self._headers = [
            (b"x-content-type-options", b"nosniff"),
            (b"cross-origin-resource-policy", b"same-origin"),
        ]
        self._page_headers = [
            (b"content-security-policy", policy.encode()),
            (b"referrer-policy", b"same-origin"),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        extra = self._headers + ([] if scope["path"].startswith("/tiles/") else self._page_headers)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *extra]
            await send(message)

        scope["person"] = OWNER
        await (self._refusal(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        headers = dict(request.headers.items())
        host = headers.get("host", "").lower()
        name, _, port = (
            host.rpartition(":") if host.rfind(":") > host.rfind("]") else (host, "", "")
        )
        # A name that somebody else controls can be pointed at this machine.
        if name.strip("[]") not in LOOPBACK or not (port or "0").isdecimal():
            return _error(400, "This server answers to localhost only.")
        opening_page = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not opening_page
        if foreign or headers.get("origin", f"//{host}").partition("//")[2].lower() != host:
            return _error(403, "Requests from other sites are refused.")
        # Cookies ignore ports, so two servers on one machine each need their own.
        cookie = f"morphoscope_{port}"
        if b"token=" in request.scope["query_string"] and request.method == "GET":
            return self._trade_token(request, cookie)
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and secrets.compare_digest(bearer.encode(), self._token):
            return None
        if secrets.compare_digest(request.cookies.get(cookie, "").encode(), self._session.encode()):
            return None
        return _locked(request)

    def _trade_token(self, request: Request, cookie: str) -> Response:
        """Takes the token out of the address, and so out of the links that people share."""
        if not secrets.compare_digest(request.query_params.get("token", "").encode(), self._token):
            return _locked(request)
        rest = urlencode(
            [pair for pair in request.query_params.multi_items() if pair[0] != "token"]
        )
        page = "./" + request.scope["path"].rpartition("/")[2]
        response = RedirectResponse(f"{page}?{rest}" if rest else page, 303)
        response.set_cookie(cookie, self._session, httponly=True, samesite="lax")
        return response


def _locked(request: Request) -> Response:
    if "text/html" in request.headers.get("accept", ""):
        return HTMLResponse(_LOCKED, 401)
    return _error(401, "Open the link that Morphoscope printed, or send its token as a bearer.")


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)
