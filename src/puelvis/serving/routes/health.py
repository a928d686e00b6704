"""The routes for whoever carries the pager."""

import time
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from puelvis.serving import schemas
from puelvis.serving.openapi import refusals
from puelvis.serving.site import Site


def add_routes(app: FastAPI, site: Site, *, has_token: bool) -> None:
    @app.get("/health", response_model=schemas.Health)
    async def health() -> Any:
        """Which model is being served. A stale one still answers, so this is 200 either way."""
        served, problem = site.live.current, site.live.problem
        if problem and has_token:  # This route is open to all, and the cause may name files.
            problem = "The model cannot be reloaded. The server's log says why."
        return served.identity | {
            "status": "stale" if problem else "ok",
            "problem": problem,
            "encoder": served.explainer.encoder,
            "synthetic": served.model.about["synthetic"],
            "photos": len(served.model.catalogue),
            "items": len(served.index.items),
            "age_seconds": round(time.time() - served.model.trained_at, 1),
            "defaults": served.model.defaults,
        }

    @app.get("/metrics", response_class=PlainTextResponse, responses=refusals(401))
    async def metrics() -> Response:
        """Latency, statuses, the pairs personalised and the model's age, of all workers."""
        return Response(site.metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
