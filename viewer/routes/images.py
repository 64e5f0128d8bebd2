"""Pixels: tiles, thumbnails, patches and the colour table."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from core.study.people import Role
from core.study.slides import Slide
from viewer.routes.guarded import Guarded
from viewer.routes.lookup import box_of, context_of, recorded_slide

THUMBNAIL_PX = 320
PATCH_PX = 224
MAX_PATCH_SIDE_PX = 2**14

# Threads of their own, so that a stored tile never queues behind those that wait for a decoder.
_decoding = ThreadPoolExecutor(8)


def _cached(request: Request, slide: Slide, content: bytes, kind: str = "image/jpeg") -> Response:
    """An address that names the slide's fingerprint can never come to mean other pixels."""
    exact = request.scope["query_string"].endswith(b"v=" + slide.info.fingerprint.encode())
    age = "31536000, immutable" if exact else "300"
    return Response(content, headers={"cache-control": f"private, max-age={age}"}, media_type=kind)


async def tile(request: Request) -> Response:
    slide, display, given = (
        recorded_slide(request),
        context_of(request).display,
        request.path_params,
    )
    address = (slide.info, given["level"], given["column"], given["row"])
    in_thread = asyncio.get_running_loop().run_in_executor
    try:
        content = (
            display.quick_tile(*address)
            or await in_thread(None, display.stored_tile, *address)
            or await in_thread(_decoding, display.tile, *address)
        )
    except IndexError as error:
        raise HTTPException(404, "This slide has no such tile.") from error
    return _cached(request, slide, content)


def thumbnail(request: Request) -> Response:
    slide = recorded_slide(request)
    return _cached(request, slide, context_of(request).display.thumbnail(slide.info, THUMBNAIL_PX))


def patch(request: Request) -> Response:
    slide, box = recorded_slide(request), box_of(request.path_params["box"])
    if box.width != box.height or box.width > MAX_PATCH_SIDE_PX:
        raise HTTPException(400, f"A patch is a square of at most {MAX_PATCH_SIDE_PX} pixels.")
    return _cached(request, slide, context_of(request).display.patch(slide.info, box, PATCH_PX))


def colour_table(request: Request) -> Response:
    slide = recorded_slide(request)
    table = context_of(request).display.colour_table(slide.info) or b""
    return _cached(request, slide, table, "application/octet-stream")


ROUTES = [
    Guarded("/tiles/{slide}/{level:int}/{column:int}_{row:int}.jpg", tile, Role.viewer),
    Guarded("/api/slides/{slide}/thumbnail.jpg", thumbnail, Role.viewer),
    Guarded("/api/slides/{slide}/patches/{box}.jpg", patch, Role.viewer),
    Guarded("/api/slides/{slide}/colour-table", colour_table, Role.viewer),
]
