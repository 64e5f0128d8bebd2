"""Signing in and out, and changing one's own password."""

import asyncio
import math
import re
import secrets
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from core.errors import MorphoscopeError
from core.study.labels import fold
from core.study.people import GUEST, Role
from core.study.users import SESSION_S
from viewer.access import SIGN_IN
from viewer.attempts import keys_for
from viewer.discretion import refusal
from viewer.routes.guarded import Guarded
from viewer.routes.lookup import context_of, fresh_json
from viewer.sign_in_page import locked_page, sign_in_page

MAX_FORM_BYTES = 4096
KNOWN_BROWSER_S = 365 * 24 * 3600
_PAGE = re.compile(r"[a-z]*(\?.*)?")

# A thread of its own: a crowd at the door takes one core, and none of the threads that serve tiles.
_hashing = ThreadPoolExecutor(1)


def _cookie(request: Request, purpose: str = "session") -> str:
    return request.app.state.site.cookie_name(request.headers["host"], purpose)


def form(request: Request) -> Response:
    return sign_in_page() if context_of(request).study.users.exist() else locked_page()


async def sign_in(request: Request) -> Response:
    """With a `new` password too, it changes the old one, under the same limits on guessing."""
    users, site = context_of(request).study.users, request.app.state.site
    given = dict(parse_qsl((await request.body()).decode(errors="replace")))
    name, password = given.get("name", ""), given.get("password", "")
    if "new" in given and context_of(request).presenting:
        return _refuse(request, name, refusal(GUEST, Role.viewer), 403)
    shown, mark = request.cookies.get(_cookie(request, "browser"), ""), users.browser_mark(name)
    known = mark is not None and secrets.compare_digest(shown.encode(), mark.encode())
    keys = keys_for(fold(name), site.client_of(request), known_browser=known)
    if wait_s := request.app.state.attempts.begin(keys):
        problem = f"Too many wrong passwords. Try again in {math.ceil(wait_s / 60)} min."
        response = _refuse(request, name, problem, 429)
        response.headers["retry-after"] = str(wait_s)
        return response
    check = partial(users.change_password, new=given["new"]) if "new" in given else users.sign_in
    try:
        secret = await asyncio.wrap_future(_hashing.submit(check, name, password))
    except MorphoscopeError as error:
        # The new password is unfit, so the old one was not tried.
        request.app.state.attempts.forgive(keys)
        return _refuse(request, name, str(error), 422)
    if secret is None:
        return _refuse(request, name, "The name or the password is wrong.", 401)
    request.app.state.attempts.forgive(keys)
    page = request.query_params.get("next", "")
    onward = RedirectResponse("./" + (page if _PAGE.fullmatch(page) else ""), 303)
    response = onward if _wants_page(request) else fresh_json({})
    site.set_cookie(response, _cookie(request), secret, SESSION_S)
    mark = users.browser_mark(name)
    site.set_cookie(response, _cookie(request, "browser"), mark or "", KNOWN_BROWSER_S)
    return response


def sign_out(request: Request) -> Response:
    context_of(request).study.users.sign_out(request.cookies.get(_cookie(request), ""))
    response = fresh_json({})
    request.app.state.site.set_cookie(response, _cookie(request), "", 0)
    return response


def _wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def _refuse(request: Request, name: str, problem: str, status: int) -> Response:
    if _wants_page(request):
        return sign_in_page(name, problem, status)
    return JSONResponse({"error": problem}, status)


ROUTES = [
    Route(SIGN_IN, form),
    Route(SIGN_IN, sign_in, methods=["POST"], max_body_size=MAX_FORM_BYTES),
    Guarded("/api/sign-out", sign_out, Role.viewer, "POST"),
]
