"""The route that gives a photo's picture, and the cache of those that were asked for before."""

import math
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from cachetools import LRUCache
from fastapi import FastAPI, HTTPException, Request, Response

from puelvis.core.errors import UnknownError, as_input_error
from puelvis.core.hashing import digest
from puelvis.io.images import UnreadablePhoto, pixels_to_decode, render_photo
from puelvis.site.picks.attributes import ratio
from puelvis.site.serving import limits
from puelvis.site.serving.admission import while_connected
from puelvis.site.serving.live import Served
from puelvis.site.serving.reading import PICTURE, PlainRoute, read_picture_query
from puelvis.site.serving.schemas import refusals, takes_query
from puelvis.site.serving.state import AppState

_HEADERS = {
    # Short, so that a photo that was taken down soon leaves every browser and proxy.
    "Cache-Control": f"max-age={limits.PHOTO_CACHE_SECONDS}, must-revalidate",
    "Vary": "Accept",
    "X-Content-Type-Options": "nosniff",
}
_ANSWER = {"description": "The picture, without its metadata.", "content": {"image/*": {}}}
_ACCEPTS_WEBP = re.compile(r"image/webp(?!\s*;\s*q=0(?!\.\d*[1-9]))").search
_BYTES_AN_ENTRY = 2048


class _Picture(NamedTuple):
    """A picture that was sent, and what must be unchanged for it to be sent again."""

    generation: str
    file: Path
    stamp: tuple[int, ...]
    tag: str
    content: bytes
    media_type: str


def add_routes(app: FastAPI, state: AppState) -> None:
    sent: LRUCache[tuple[Any, ...], _Picture] = LRUCache(
        limits.PICTURE_CACHE_BYTES, lambda picture: len(picture.content) + _BYTES_AN_ENTRY
    )

    async def photo(request: Request) -> Response:
        """A photo that nothing hides, at the `url` that an explanation gave."""
        served, headers = state.live.current, request.headers
        is_webp = bool(_ACCEPTS_WEBP(headers.get("accept", "")))
        # The query holds the signature, and only a new generation can hide a photo.
        key = request.path_params["photo"], request.scope["query_string"], is_webp
        picture, now = sent.get(key), served.model.id
        if not (picture and picture.generation == now and picture.stamp == _stamp(picture.file)):
            drawing = _draw(state, served, request, sent.pop(key, None), is_webp=is_webp)
            picture = await while_connected(request, drawing)
            if picture.content and len(key[0]) + len(key[1]) < _BYTES_AN_ENTRY:
                with suppress(ValueError):  # It is larger than the whole cache.
                    sent[key] = picture
        tagged = _HEADERS | {"ETag": picture.tag}
        if picture.tag in headers.get("if-none-match", ""):
            return Response(status_code=304, headers=tagged)
        return Response(picture.content, media_type=picture.media_type, headers=tagged)

    described = takes_query(PICTURE)
    in_path = {"name": "photo", "in": "path", "required": True, "schema": {"type": "string"}}
    described["parameters"].append(in_path)
    app.router.add_api_route(
        "/photos/{photo:path}",
        photo,
        route_class_override=PlainRoute,
        response_class=Response,
        responses={200: _ANSWER} | refusals(401, 404, 422, 503),
        openapi_extra=described,
    )


def _stamp(file: Path) -> tuple[int, ...]:
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns


async def _draw(
    state: AppState, served: Served, request: Request, earlier: _Picture | None, *, is_webp: bool
) -> _Picture:
    """Check that the photo may be shown. Decode it, unless this server or the client has it."""
    photo, admission = request.path_params["photo"], state.admission
    asked = read_picture_query(request)
    if not served.admits(photo, asked.get("signature", "")):
        raise HTTPException(401, "Use the photo's url as an explanation gave it.")
    width, height, box = _size_and_box(served, photo, asked)
    left, top, right, bottom = box or (0, 0, 1, 1)
    side = math.ceil(max((width or 0) / (right - left), (height or 0) / (bottom - top)))

    def find() -> tuple[Path, tuple[int, ...], int]:
        if not (file := served.file(photo)):
            raise UnknownError("The catalogue shows no such photo, or it has moved: see --photos.")
        return file, _stamp(file), pixels_to_decode(file, side or None)

    try:
        file, stamp, pixels = await admission.files.run(find)
        tag = f'"{digest(file.name, stamp, width, height, box, is_webp)[:20]}"'
        if earlier and (earlier.file, earlier.tag) == (file, tag):
            content, media_type = earlier.content, earlier.media_type
        elif tag in request.headers.get("if-none-match", ""):
            content, media_type = b"", ""
        else:
            is_small = pixels <= limits.SMALL_PIXELS
            threads = admission.pictures if is_small else admission.large_pictures
            work = partial(render_photo, file, width, height, box, webp=is_webp)
            content, media_type = await threads.run(work)
    except UnreadablePhoto as error:
        raise UnknownError("The file of this photo is no readable picture.") from error
    return _Picture(served.model.id, file, stamp, tag, content, media_type)


def _size_and_box(served: Served, photo: str, asked: dict[str, Any]) -> tuple[Any, Any, Any]:
    width, height = asked.get("w"), asked.get("h")
    with as_input_error(ValueError, "aspect"):
        aspect = ratio(asked["aspect"]) if asked.get("aspect") else None
    longest = max(width or 0, height or 0)
    if longest > limits.MAX_SIDE:
        width, height = (n and max(n * limits.MAX_SIDE // longest, 1) for n in (width, height))
    if width and height:
        aspect = width / height
    box = served.index.crop(photo, aspect) if aspect else None
    if aspect and not box:  # Its size was never measured, so only the picture can tell the box.
        width, height = _exactly(aspect, width, height)
    return width, height, box


def _exactly(aspect: float, width: int | None, height: int | None) -> tuple[int, int]:
    if width and height:
        return width, height
    across = width or (height or limits.MAX_SIDE / 2 / max(aspect, 1)) * aspect
    across = min(across, limits.MAX_SIDE * min(aspect, 1))
    return max(round(across), 1), max(round(across / aspect), 1)
