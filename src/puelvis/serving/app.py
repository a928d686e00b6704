"""The routes."""

import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import anyio.to_thread
import pandas as pd
from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer

from puelvis import __version__
from puelvis.core.errors import InputError, UnknownError
from puelvis.embedding.encoder import encode_photos
from puelvis.explainer.explainer import Pick
from puelvis.io.images import image_type
from puelvis.reports.pages import render
from puelvis.serving import schemas
from puelvis.serving.limits import MOST_K, MOST_PICKS, Guard
from puelvis.serving.links import Links
from puelvis.serving.live import LiveModel

_OPEN = ("/", "/health", "/docs", "/openapi.json")
_THREADS = 4


def create_app(
    folder: Path,
    *,
    photos: Path | None = None,
    token: str | None = None,
    weights: Path | None = None,
) -> FastAPI:
    live, links = LiveModel(folder, photos), Links(token)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        # More threads would only fight over the interpreter, and slow every request down.
        anyio.to_thread.current_default_thread_limiter().total_tokens = _THREADS
        with live.watching():
            yield

    app = FastAPI(title="pu-elvis", version=__version__, lifespan=lifespan, redoc_url=None)
    app.add_middleware(
        Guard, token=token, is_open=lambda path: path in _OPEN or path.startswith("/photos/")
    )
    app.add_exception_handler(InputError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)
    secured = [Depends(HTTPBearer(auto_error=False))] if token else []  # For the OpenAPI document.

    @app.get("/explain", dependencies=secured)
    def explain(
        item: str, user: str = "", k: Annotated[int, Query(ge=1, le=MOST_K)] = 3
    ) -> schemas.Explanation:
        """The item's best photos for the user, their own left out."""
        served = live.current
        return links.explanation(served, served.explainer.explain(user, item, k))

    @app.post("/explain", dependencies=secured)
    def explain_with_own_photos(question: schemas.Question) -> schemas.Explanation:
        """The same, for a user who supplies photos of their own. The model must be `taste`."""
        served = live.current
        if question.images and question.vectors is not None:
            raise InputError("Give images or vectors, not both.")
        vectors = (
            encode_photos(served.explainer.encoder, weights, question.images)
            if question.images
            else question.vectors
        )
        picks = served.explainer.explain(
            question.user, question.item, question.k, vectors=vectors, encoder=question.encoder
        )
        return links.explanation(served, picks)

    @app.post("/explain/batch", dependencies=secured)
    def explain_batch(batch: schemas.Batch) -> schemas.BatchAnswer:
        """Many pairs at once. Each has a status, so one unknown item does not fail the rest."""
        if len(batch.pairs) * batch.k > MOST_PICKS:
            raise InputError(f"Pairs times k may be {MOST_PICKS:,} at most. Send smaller batches.")
        served = live.current
        pairs = pd.DataFrame(
            [(pair.user, pair.item) for pair in batch.pairs], columns=["user", "item"]
        )
        table = served.explainer.explain_many(pairs, batch.k)
        results = [
            schemas.BatchRow(**dict(pair), status="ok", personalised=False, photos=[])
            for pair in batch.pairs
        ]
        for row in table.astype(object).where(table.notna(), None).itertuples():
            result = results[row.Index]
            result.status, result.personalised = row.status, row.personalised
            if row.status == "ok":
                result.photos.append(
                    links.photo(served, Pick(row.photo, row.score, row.personalised, row.reason))
                )
        return schemas.BatchAnswer(results=results)

    @app.get("/photos/{photo:path}", response_class=FileResponse)
    def photo(photo: str, signature: str = "") -> FileResponse:
        """A photo of the catalogue, at the `url` that an explanation gave."""
        if token and not hmac.compare_digest(signature.encode(), links.signature(photo).encode()):
            raise HTTPException(401, "Use the photo's url as an explanation gave it.")
        path = live.current.file(photo)
        kind = path and image_type(path)
        if not (path and kind):
            raise HTTPException(
                404, "No such photo in the catalogue, or its file has moved: see --photos."
            )
        return FileResponse(path, media_type=kind, headers={"X-Content-Type-Options": "nosniff"})

    @app.get("/health")
    async def health() -> schemas.Health:
        served = live.current
        about = {
            name: getattr(served, name) for name in ("generation", "synthetic", "photos", "items")
        }
        return schemas.Health(
            status="ok", model=served.name, encoder=served.explainer.encoder, **about
        )

    @app.get("/", include_in_schema=False)
    def page() -> HTMLResponse:
        served = live.current
        # The page is open to all, so with a token it names no user or item.
        example = dict.fromkeys(served.example, "") if token else served.example
        return HTMLResponse(
            render("try.html", example=example, synthetic=served.synthetic, needs_token=bool(token))
        )

    return app


async def _refuse(request: Request, error: Exception) -> JSONResponse:
    """Say why in one sentence, without echoing what was sent."""
    detail = str(error) if isinstance(error, InputError) else ""
    if isinstance(error, RequestValidationError):
        detail = "; ".join(
            f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in error.errors()[:3]
        )
    printable = detail[:1000].encode(errors="replace").decode()
    return JSONResponse({"detail": printable}, 404 if isinstance(error, UnknownError) else 422)
