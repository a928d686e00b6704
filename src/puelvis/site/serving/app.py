"""Puts the app together: its routes, its pages, and how it refuses a request."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect
from starlette.routing import Route

from puelvis import __version__
from puelvis.core.errors import InputError, UnknownError
from puelvis.core.threads import repeated
from puelvis.encoders.names import WeightsUnavailable
from puelvis.site.serving import explain, pictures, review, schemas, search
from puelvis.site.serving.middleware import CrossOrigin, Middleware, has_token
from puelvis.site.serving.options import ServerOptions
from puelvis.site.serving.reading import describe_errors
from puelvis.site.serving.schemas import openapi_document, refusals, with_examples
from puelvis.site.serving.state import AppState

_STATIC = Path(__file__).with_name("static")
_PAGES = {"/": "index.html", "/item": "item.html", "/review": "review.html", "/docs": "docs.html"}
_PAGE_HEADERS = {
    # A photo may be a URL on any host. Nothing else comes from outside, and no site may frame us.
    "Content-Security-Policy": "default-src 'self'; img-src * blob: data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}
_REFRESH_SECONDS = 0.1
_CLIENT_LEFT = 499
"""Nobody reads this status, but /metrics counts it, as nginx does."""


def create_app(options: ServerOptions, shared: Path | None = None) -> FastAPI:
    """`shared` is a scratch folder that all of a server's workers are given."""
    state = AppState(options, shared)
    live = state.live
    # `forget-user` may have run on another machine, which cannot reach the file of choices.
    forget_choices = lru_cache(maxsize=1)(state.choices.forget)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with (
            repeated(live.follow, _REFRESH_SECONDS),
            repeated(lambda: forget_choices(live.current.model.record), 5 * _REFRESH_SECONDS),
            state.impressions.kept(),
        ):
            yield

    app = FastAPI(
        title="pu-elvis",
        version=__version__,
        lifespan=lifespan,
        redirect_slashes=False,
        # Queries name users, and /metrics tells the rest.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        openapi_url=None,  # Added below, since routes are tried in order and picks go first.
    )
    for subject in (explain, pictures, search, review):
        subject.add_routes(app, state)
    _add_health(app, state)
    _add_pages(app, state)
    paths = {route.path for route in app.routes if isinstance(route, Route)}
    app.add_middleware(Middleware, paths, state)
    app.add_middleware(CrossOrigin, options.allow_origin)
    for error in (InputError, RequestValidationError, ClientDisconnect, ModuleNotFoundError):
        app.add_exception_handler(error, _refuse)
    app.state.live = live
    return app


def _add_health(app: FastAPI, state: AppState) -> None:
    @app.get("/health", response_model=schemas.Health)
    async def health() -> Any:
        """Which model is being served. A stale one still answers, so this is 200 either way."""
        served, problem = state.live.current, state.live.problem
        if problem and state.options.token:  # The route is open, and the cause may name files.
            problem = "The model cannot be reloaded. The server's log says why."
        impressions = state.impressions
        return served.identity | {
            "status": "stale" if problem else "ok",
            "problem": problem,
            "log": "failing" if impressions.problem else "ok" if impressions.log else "off",
            "encoder": served.explainer.encoder,
            "synthetic": served.model.about["synthetic"],
            "photos": len(served.model.catalogue),
            "items": len(served.index.items),
            "age_seconds": round(time.time() - served.model.trained_at, 1),
            "defaults": served.explainer.defaults,
        }

    @app.get("/metrics", response_class=PlainTextResponse, responses=refusals(401))
    async def metrics() -> Response:
        """Latency, statuses, pairs, impressions, clicks and the model's age, of all workers."""
        return Response(state.metrics.text(), media_type="text/plain; version=0.0.4")


class _Scripts(StaticFiles):
    """The pages lie here too, so they get the same headers."""

    def file_response(self, *arguments: Any, **keywords: Any) -> Response:
        response = super().file_response(*arguments, **keywords)
        response.headers.update(_PAGE_HEADERS)
        return response


def _add_pages(app: FastAPI, state: AppState) -> None:
    """They name every address from their own, so that a proxy may serve them under a sub-path."""
    token = state.options.token
    document = openapi_document(app, has_token=bool(token))

    async def page(request: Request) -> FileResponse:
        return FileResponse(_STATIC / _PAGES[request.scope["route"].path], headers=_PAGE_HEADERS)

    for path in _PAGES:
        app.add_api_route(path, page, include_in_schema=False)

    @app.get("/openapi.json", include_in_schema=False)
    async def spec(request: Request) -> JSONResponse:
        may_know = not token or has_token(request.scope, token)
        items = state.live.current.items.owners if may_know else []
        return JSONResponse(with_examples(document, items[0].id if items else "an item's id"))

    app.mount("/static", _Scripts(directory=_STATIC))
    app.mount("/docs", StaticFiles(packages=[("fastapi_offline", "static")]))


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=_CLIENT_LEFT)
    detail = str(error)
    if isinstance(error, RequestValidationError):  # Each place starts with "query" or "body".
        detail = describe_errors([one | {"loc": one["loc"][1:]} for one in error.errors()])
    if isinstance(error, ModuleNotFoundError):  # A slim install serves without the encoders'.
        detail = f"This request needs the package {error.name}, which the server lacks."
    printable = detail[:1000].encode(errors="replace").decode()
    if isinstance(error, WeightsUnavailable):
        return JSONResponse({"detail": printable}, 503, {"Retry-After": "5"})
    return JSONResponse({"detail": printable}, 404 if isinstance(error, UnknownError) else 422)
