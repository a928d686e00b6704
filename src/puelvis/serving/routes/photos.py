"""The route that gives a photo's picture."""

import io
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Response
from fastapi.responses import FileResponse

from puelvis.core.errors import UnknownError
from puelvis.io.images import UnreadablePhoto, image_type, open_image, pixels_to_decode
from puelvis.serving import limits
from puelvis.serving.openapi import refusals
from puelvis.serving.site import Site

_BROWSERS_SHOW = {f"image/{kind}" for kind in ("jpeg", "png", "webp", "gif", "bmp", "avif")}
_HEADERS = {
    # Short, so that a photo that was taken down soon leaves every browser and proxy.
    "Cache-Control": f"max-age={limits.PHOTO_CACHE_SECONDS}, must-revalidate",
    "X-Content-Type-Options": "nosniff",
}
_PICTURE = {"description": "The picture.", "content": {"image/*": {}}}


def add_routes(app: FastAPI, site: Site) -> None:
    @app.get(
        "/photos/{photo:path}",
        response_class=Response,
        responses={200: _PICTURE} | refusals(401, 404, 422, 503),
    )
    async def photo(
        photo: str,
        signature: str = "",
        w: Annotated[
            int | None, Query(ge=1, description="Give a JPEG that is at most so many pixels wide.")
        ] = None,
    ) -> Response:
        """A photo of the catalogue, at the `url` that an explanation gave."""
        if not site.links.admits(photo, signature):
            raise HTTPException(401, "Use the photo's url as an explanation gave it.")
        served, width = site.live.current, min(w or limits.MAX_WIDTH, limits.MAX_WIDTH)

        def find() -> tuple[Path, str | None, int]:
            if not (path := served.file(photo)):
                raise UnknownError(
                    "No such photo in the catalogue, or its file has moved: see --photos."
                )
            return path, image_type(path), pixels_to_decode(path, width)

        try:
            path, kind, pixels = await site.room.files.run(find)
            if w is None and kind in _BROWSERS_SHOW:
                return FileResponse(path, media_type=kind, headers=_HEADERS)
            jpeg = await site.room.pictures(pixels).run(partial(_jpeg, path, width))
        except UnreadablePhoto as error:
            raise UnknownError("The file of this photo is no readable picture.") from error
        return Response(jpeg, media_type="image/jpeg", headers=_HEADERS)


def _jpeg(path: Path, width: int) -> bytes:
    picture, file = open_image(path, width), io.BytesIO()
    picture.thumbnail((width, 4 * limits.MAX_WIDTH))
    picture.save(file, "JPEG", quality=85)
    return file.getvalue()
