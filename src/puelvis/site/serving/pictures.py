"""The route that gives a photo's picture."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response

from puelvis.core.errors import InputError, UnknownError
from puelvis.core.hashing import digest
from puelvis.io.images import UnreadablePhoto, pixels_to_decode, rendered
from puelvis.site.picks.signals.shape import ratio
from puelvis.site.serving import limits
from puelvis.site.serving.admission import while_connected
from puelvis.site.serving.reading import PICTURE, PlainRoute, read_picture_query
from puelvis.site.serving.schemas import refusals, takes_query
from puelvis.site.serving.state import AppState

_HEADERS = {
    # Short, so that a photo that was taken down soon leaves every browser and proxy.
    "Cache-Control": f"max-age={limits.PHOTO_CACHE_SECONDS}, must-revalidate",
    "X-Content-Type-Options": "nosniff",
}
_PICTURE = {"description": "The picture, without its metadata.", "content": {"image/*": {}}}


def add_routes(app: FastAPI, state: AppState) -> None:
    async def photo(request: Request) -> Response:
        """A photo that nothing hides, at the `url` that an explanation gave."""
        photo, asked = request.path_params["photo"], read_picture_query(request)
        if not state.live.current.admits(photo, asked.get("signature", "")):
            raise HTTPException(401, "Use the photo's url as an explanation gave it.")
        try:
            picture = _picture(state, photo, asked, request.headers.get("if-none-match", ""))
            return await while_connected(request, picture)
        except UnreadablePhoto as error:
            raise UnknownError("The file of this photo is no readable picture.") from error

    described = takes_query(PICTURE)
    in_path = {"name": "photo", "in": "path", "required": True, "schema": {"type": "string"}}
    described["parameters"].append(in_path)
    app.router.add_api_route(
        "/photos/{photo:path}",
        photo,
        route_class_override=PlainRoute,
        response_class=Response,
        responses={200: _PICTURE} | refusals(401, 404, 422, 503),
        openapi_extra=described,
    )


async def _picture(state: AppState, photo: str, asked: dict[str, Any], known_tag: str) -> Response:
    served, width, height = state.live.current, asked.get("w"), asked.get("h")
    try:
        aspect = ratio(asked["aspect"]) if asked.get("aspect") else None
    except ValueError as error:
        raise InputError(f"aspect: {error}.") from error
    longest = max(width or 0, height or 0)
    if longest > limits.MAX_SIDE:
        width, height = (n and max(n * limits.MAX_SIDE // longest, 1) for n in (width, height))
    if width and height:
        aspect = width / height
    box = served.index.crop(photo, aspect) if aspect else None
    if aspect and not box:  # Its size was never measured, so only the picture can tell the box.
        width, height = _exactly(aspect, width, height)
    left, top, right, bottom = box or (0, 0, 1, 1)
    side = math.ceil(max((width or 0) / (right - left), (height or 0) / (bottom - top)))

    def find() -> tuple[Path, str, int]:
        if not (path := served.file(photo)):
            raise UnknownError(
                "The catalogue has no such photo to show, or its file has moved: see --photos."
            )
        pixels, file = pixels_to_decode(path, side or None), path.stat()
        return path, digest(file.st_size, file.st_mtime_ns, width, height, box)[:20], pixels

    admission = state.admission
    path, tag, pixels = await admission.files.run(find)
    headers = _HEADERS | {"ETag": f'"{tag}"'}
    if tag in known_tag:
        return Response(status_code=304, headers=headers)
    threads = admission.pictures if pixels <= limits.SMALL_PIXELS else admission.large_pictures
    content, kind = await threads.run(partial(rendered, path, width, height, box))
    return Response(content, media_type=kind, headers=headers)


def _exactly(aspect: float, width: int | None, height: int | None) -> tuple[int, int]:
    if width and height:
        return width, height
    across = width or (height or limits.MAX_SIDE / 2 / max(aspect, 1)) * aspect
    across = min(across, limits.MAX_SIDE * min(aspect, 1))
    return max(round(across), 1), max(round(across / aspect), 1)
