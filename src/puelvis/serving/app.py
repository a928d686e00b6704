"""Puts the app together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect

from puelvis.core.errors import InputError, UnknownError
from puelvis.core.repeat import repeated
from puelvis.core.version import __version__
from puelvis.serving import limits, openapi
from puelvis.serving.answers import Links
from puelvis.serving.guard import Guard
from puelvis.serving.live import LiveModel
from puelvis.serving.metrics import Metrics
from puelvis.serving.reading import in_words
from puelvis.serving.room import Room
from puelvis.serving.routes import explain as explaining
from puelvis.serving.routes import health as watching
from puelvis.serving.routes import photos
from puelvis.serving.routes import search as finding
from puelvis.serving.site import Site

_STATIC = Path(__file__).with_name("static")
_PAGE_HEADERS = {
    # A photo may be a URL on any host. Nothing else comes from outside.
    "Content-Security-Policy": "default-src 'self'; img-src * blob: data:",
    "Referrer-Policy": "no-referrer",
}


def create_app(
    folder: Path,
    *,
    photos: Path | None = None,
    token: str | None = None,
    weights: Path | None = None,
) -> FastAPI:
    live = LiveModel(folder, photos)
    site = Site(live, Links(token), Room(), Metrics(live), weights)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with repeated(live.refresh):
            yield

    app = FastAPI(
        title="pu-elvis",
        version=__version__,
        lifespan=lifespan,
        openapi_url=None,  # Added below, since routes are tried in order and picks go first.
    )
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=limits.MAX_BODY_BYTES)
    app.add_middleware(explaining.Shortcut, site=site)
    app.add_middleware(Guard, token=token, room=site.room, metrics=site.metrics)
    for error in (InputError, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(error, _refuse)
    _add_routes(app, site, has_token=bool(token))
    return app


def _add_routes(app: FastAPI, site: Site, *, has_token: bool) -> None:
    for subject in (explaining, photos, finding):
        subject.add_routes(app, site)
    watching.add_routes(app, site, has_token=has_token)
    document = openapi.document(app, has_token=has_token)

    # These name every address from their own, so that a proxy may serve them under a sub-path.
    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_STATIC / "index.html", headers=_PAGE_HEADERS)

    @app.get("/openapi.json", include_in_schema=False)
    async def spec() -> JSONResponse:
        return JSONResponse(document)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title="pu-elvis API",
            swagger_js_url="docs/swagger-ui-bundle.js",
            swagger_css_url="docs/swagger-ui.css",
            swagger_favicon_url="data:,",
            swagger_ui_parameters={"validatorUrl": None},
        )

    app.mount("/static", StaticFiles(directory=_STATIC))
    app.mount("/docs", StaticFiles(packages=[("fastapi_offline", "static")]))


async def _refuse(request: Request, error: Exception) -> JSONResponse:
    detail = in_words(error.errors()) if isinstance(error, RequestValidationError) else str(error)
    printable = detail[:1000].encode(errors="replace").decode()
    return JSONResponse({"detail": printable}, 404 if isinstance(error, UnknownError) else 422)
