"""The one check in front of every route, Dash's included: where from, and who."""

import hashlib
import secrets
from urllib.parse import unquote, urlencode

from starlette.applications import Starlette
from starlette.requests import Request, cookie_parser
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import Message, Receive, Scope, Send

from core.study.people import GUEST, OWNER, Person
from viewer.context import Context
from viewer.sign_in_page import locked_page
from viewer.site import Site

SIGN_IN = "/sign-in"
"""The only path that needs no credentials."""


class Guard:
    def __init__(self, app: Starlette, *, token: str, script_hashes: list[str]) -> None:
        self.app = app
        self._context: Context = app.state.context
        self._site: Site = app.state.site
        self._token = token.encode()
        self._token_cookie = hashlib.sha256(b"session " + self._token).hexdigest()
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
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return
        # A proxy may pass the prefix on, or take it off.
        if scope["path"].startswith(self._site.prefix):
            scope["path"] = scope["path"][len(self._site.prefix) - 1 :]
        extra = self._headers + ([] if scope["path"].startswith("/tiles/") else self._page_headers)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *extra]
            await send(message)

        await (self._refusal(Request(scope)) or self.app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        """Where there is none, it notes the person in the request's scope."""
        headers, scope, site = dict(request.headers.items()), request.scope, self._site
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not site.answers_to(host):
            return _error(400, "This server does not answer to that name. See --public-url.")
        opening_page = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not opening_page
        if foreign or not (origin is None or site.is_own_origin(origin.lower(), host)):
            return _error(403, "Requests from other sites are refused.")
        if scope["path"] + "/" == site.prefix:
            return RedirectResponse(f"{site.prefix}?{scope['query_string'].decode('latin-1')}", 303)
        if scope["path"] == SIGN_IN:
            return None
        if b"token=" in scope["query_string"] and "token" in request.query_params:
            return self._trade_token(request, host)
        if (person := self._person(headers, host)) is None:
            return self._locked(request)
        if self._context.presenting:
            person = GUEST
        # Another tab may have signed in as somebody else, who did not write this page's drafts.
        elif (expected := headers.get("x-signed-in-as")) and unquote(expected) != person.name:
            return self._locked(request)
        scope["person"] = person
        return None

    def _person(self, headers: dict[str, str], host: str) -> Person | None:
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and secrets.compare_digest(bearer.encode(), self._token):
            return OWNER
        secret = cookie_parser(headers.get("cookie", "")).get(self._site.cookie_name(host), "")
        if secrets.compare_digest(secret.encode(), self._token_cookie.encode()):
            return OWNER
        return self._context.study.users.signed_in(secret)

    def _trade_token(self, request: Request, host: str) -> Response:
        """Takes the token out of the address, and so out of the links that people share."""
        given = request.query_params["token"].encode()
        if request.method != "GET" or not secrets.compare_digest(given, self._token):
            return self._locked(request)
        response = RedirectResponse("./" + _page_of(request), 303)
        self._site.set_cookie(response, self._site.cookie_name(host), self._token_cookie)
        return response

    def _locked(self, request: Request) -> Response:
        accounts = self._context.study.users.exist()
        if request.method != "GET" or "text/html" not in request.headers.get("accept", ""):
            link = "Open the link that Morphoscope printed, or send its token as a bearer."
            return _error(401, "You are not signed in." if accounts else link)
        if not accounts:
            return locked_page()
        back = urlencode({"next": _page_of(request)})
        return RedirectResponse(f"{self._site.prefix}{SIGN_IN[1:]}?{back}", 303)


def _page_of(request: Request) -> str:
    """The address's last part, without any token."""
    rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    page = request.scope["path"].rpartition("/")[2]
    return f"{page}?{rest}" if rest else page


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)
