"""The routes that give picks, and the one that hears of clicks on them."""

from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response

from puelvis.core.errors import InputError, UnknownError
from puelvis.site.serving import schemas
from puelvis.site.serving.admission import while_connected
from puelvis.site.serving.answers import json_response
from puelvis.site.serving.calls import Call
from puelvis.site.serving.openapi import refusals, takes_body, takes_query
from puelvis.site.serving.questions import EVENTS
from puelvis.site.serving.reading import PlainRoute, read_body, read_query, unknown_parameters
from puelvis.site.serving.state import AppState
from puelvis.site.serving.uploads import encoded


def add_routes(app: FastAPI, state: AppState) -> None:
    async def explain(request: Request) -> Response:
        """The item's best photos for the user, their own left out."""
        return await _one(state, request, *read_query(request, state.live.current.questions))

    async def explain_batch(request: Request) -> Response:
        """Many pairs at once. Each has a status, so one unknown item does not fail the rest."""
        questions = state.live.current.questions
        call = Call(state, request, await read_body(request, questions.batch, questions.names))
        rows, warnings = await call.answered(), unknown_parameters(request) + call.warnings()
        return json_response({"results": rows, **call.served.identity, "warnings": warnings})

    async def explain_with_own_photos(request: Request) -> Response:
        """The same as GET, and the user may supply photos. For that the model must be `taste`."""
        questions = state.live.current.questions
        question = await read_body(request, questions.question, questions.names)
        return await _one(state, request, question, unknown_parameters(request))

    async def events(request: Request) -> Response:
        """Report one click, or a list of them. The impression's id stands in for the token."""
        given = await read_body(request, EVENTS)
        return json_response(_record(state, given if isinstance(given, list) else [given]))

    first = state.live.current.questions
    add = partial(app.router.add_api_route, route_class_override=PlainRoute, methods=["POST"])
    add(
        "/explain",
        explain,
        methods=["GET"],
        response_model=schemas.Explanation,
        responses=refusals(401, 404, 422, 503),
        openapi_extra=takes_query(first.query),
    )
    add(
        "/explain/batch",
        explain_batch,
        response_model=schemas.BatchAnswer,
        responses=refusals(401, 413, 422, 503),
        openapi_extra=takes_body(first.batch),
    )
    add(
        "/explain",
        explain_with_own_photos,
        response_model=schemas.Explanation,
        responses=refusals(401, 404, 413, 422, 503),
        openapi_extra=takes_body(first.question),
    )
    add(
        "/events",
        events,
        response_model=schemas.Recorded,
        responses=refusals(413, 422, 503),
        openapi_extra=takes_body(EVENTS),
    )


async def _one(
    state: AppState, request: Request, asked: dict[str, Any], warnings: list[str]
) -> Response:
    call, vectors = Call(state, request, asked), asked.get("vectors")
    if call.served.index.item_number(asked["item"]) < 0:
        raise UnknownError(
            f"The model has no item {asked['item'][:200]!r}. GET /items?q= finds those that are "
            "spelt alike."
        )
    if images := asked.get("images"):
        if vectors is not None:
            raise InputError("Give images or vectors, not both.")
        encoding = encoded(state, call.served.explainer.encoder, images)
        vectors = await while_connected(request, encoding)
    if vectors is not None:
        call.uploads = {"vectors": vectors, "encoder": asked.get("encoder")}
    (row,) = await call.answered()
    del row["user"], row["item"]
    return json_response(row | call.served.identity | {"warnings": warnings + call.warnings()})


def _record(state: AppState, events: list[dict[str, str]]) -> dict[str, Any]:
    """One odd event must not cost the others of its list, so it is only counted."""
    clicks = [event["impression"] for event in events if event["event"] == "click"]
    ours = list(filter(state.impressions.is_ours, clicks))
    state.impressions.clicked(ours)
    warnings = {
        'Ignored an event other than "click".': len(clicks) < len(events),
        "Ignored an impression that this server did not give.": len(ours) < len(clicks),
        "Counted, but not kept: the server runs without --log.": not state.impressions.log,
    }
    return {
        "accepted": len(ours),
        "ignored": len(events) - len(ours),
        "warnings": [warning for warning, holds in warnings.items() if holds],
    }
