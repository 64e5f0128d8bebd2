"""How large a request may be, and what its sender is told."""

from starlette.middleware.body_limit import MAX_BODY_SIZE_SCOPE_KEY, RequestBodyLimitMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_REQUEST_BYTES = 2**20
"""Unless its route allows more."""


class BodyLimit:
    """Starlette's own answer names no limit, and replaces that of any exception handler."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._limited = app, RequestBodyLimitMiddleware(app, MAX_REQUEST_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "GET" and scope["path"].startswith("/tiles/"):
            # Its body is never read, and counting would cost a tenth of its time.
            await self._app(scope, receive, send)
            return
        refused = False

        async def explain(message: Message) -> None:
            nonlocal refused
            if message.get("status") == 413:
                refused = True
                text = (
                    f"This request is over {scope[MAX_BODY_SIZE_SCOPE_KEY]:,} bytes, the most that "
                    "this address takes. Leave out the rows, columns or detections that you do "
                    "not need, simplify outlines, or send it in parts."
                )
                await JSONResponse({"error": text}, 413)(scope, receive, send)
            elif not refused:
                await send(message)

        await self._limited(scope, receive, explain)
