"""The routes for whoever carries the pager."""

import time
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse

from puelvis.site.serving import schemas
from puelvis.site.serving.openapi import refusals
from puelvis.site.serving.state import AppState


def add_routes(app: FastAPI, state: AppState) -> None:
    @app.get("/health", response_model=schemas.Health)
    async def health() -> Any:
        """Which model is being served. A stale one still answers, so this is 200 either way."""
        served, problem = state.live.current, state.live.problem
        if problem and state.has_token:  # This route is open to all, and the cause may name files.
            problem = "The model cannot be reloaded. The server's log says why."
        log = state.impressions
        return served.identity | {
            "status": "stale" if problem else "ok",
            "problem": problem,
            "log": "failing" if log.problem else "ok" if log.log else "off",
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
