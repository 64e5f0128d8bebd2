"""The baseline: large-image's `getTile` behind Morphoscope's own uvicorn settings.

It has the same route for full-resolution tiles, with no access check and no study to look in.
"""

import asyncio
import sys

import large_image
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from viewer.listening import listen, run


def main(path: str) -> None:
    # The only setting changed: without it, large-image looks for memcached and redis.
    large_image.config.setConfig("cache_backend", "python")
    source = large_image.open(path)

    async def tile(request: Request) -> Response:
        address = request.path_params["column"], request.path_params["row"], source.levels - 1
        jpeg = await asyncio.get_running_loop().run_in_executor(None, source.getTile, *address)
        return Response(jpeg, media_type="image/jpeg")

    with listen("127.0.0.1", 0) as listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        route = Route("/tiles/{slide}/0/{column:int}_{row:int}.jpg", tile)
        run(Starlette(routes=[route]), listener)


if __name__ == "__main__":
    main(sys.argv[1])
