"""Every route names the least role that may use it."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from core.study.people import Person, Role
from viewer.discretion import refusal, with_errors_told

Fields = TypeVar("Fields", bound=BaseModel)


def person_of(request: Request) -> Person:
    return request.scope["person"]


class Guarded(Route):
    def __init__(
        self,
        path: str,
        endpoint: Callable[[Request], Any],
        role: Role,
        *methods: str,
        max_body_size: int | None = None,
    ) -> None:
        self.role = role
        waits = iscoroutinefunction(endpoint)

        async def checked(request: Request) -> Response:
            person = person_of(request)
            if person.role < role:
                raise HTTPException(403, refusal(person, role))
            if request.method != "GET":
                request.state.body = await request.body()
            response = await (endpoint(request) if waits else run_in_threadpool(endpoint, request))
            if isinstance(response, JSONResponse):
                response.body = with_errors_told(person, bytes(response.body))
                response.headers["content-length"] = str(len(response.body))
            return response

        super().__init__(
            path, checked, methods=list(methods or ["GET"]), max_body_size=max_body_size
        )


def body_of(request: Request, fields: type[Fields]) -> Fields:
    try:
        return fields.model_validate_json(request.state.body)
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"])) or "The request"
        raise HTTPException(422, f"{field}: {problem['msg']}.") from error
