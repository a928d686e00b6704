"""The routes that give picks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError, UnknownError, some
from puelvis.encoders.encoder import encode_photos
from puelvis.io.images import UnreadablePhoto, pixels_to_decode
from puelvis.serving import limits, schemas
from puelvis.serving.answers import explanation, json_response
from puelvis.serving.live import Served
from puelvis.serving.openapi import refusals, takes_body, takes_query
from puelvis.serving.reading import read_body, read_query, unknown_parameters
from puelvis.serving.site import Site

_SLICE = 10_000
"""The microseconds of work that may be done without letting other requests in."""
_ENCODERS_SIDE = 512


class Shortcut:
    """Answers GET /explain before FastAPI's routing, which would add a quarter to its cost."""

    def __init__(self, app: ASGIApp, site: Site) -> None:
        self.app, self.site = app, site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        respond = self.app
        if scope.get("path") == "/explain" and scope.get("method") == "GET":
            with suppress(InputError, HTTPException):  # The long way then words the refusal.
                respond = await _get(self.site, Request(scope))
        await respond(scope, receive, send)


def add_routes(app: FastAPI, site: Site) -> None:
    @app.get(
        "/explain",
        response_model=schemas.Explanation,
        responses=refusals(401, 404, 422, 503),
        openapi_extra=takes_query(schemas.Query),
    )
    async def explain(request: Request) -> Response:
        """The item's best photos for the user, their own left out."""
        return await _get(site, request)

    @app.post(
        "/explain/batch",
        response_model=schemas.BatchAnswer,
        responses=refusals(401, 413, 422, 503),
        openapi_extra=takes_body(schemas.Batch),
    )
    async def explain_batch(request: Request) -> Response:
        """Many pairs at once. Each has a status, so one unknown item does not fail the rest."""
        batch = await read_body(request, schemas.Batch)
        if len(batch.pairs) * batch.k > limits.MAX_PICKS:
            raise InputError(
                f"Pairs times k may be {limits.MAX_PICKS:,} at most. Send smaller batches."
            )
        pairs = [(pair.user, pair.item) for pair in batch.pairs]
        slices = list(_slices(site.live.current, pairs, batch))
        if is_large := sum(cost for _, cost in slices) > _SLICE:
            await request.scope["visit"].take_turn()
        served, parts = site.live.current, []
        for chosen, cost in slices:
            work = partial(_rows, site, served, chosen, batch)
            run = site.room.long_work.run if cost > _SLICE else site.room.slice
            parts.append(await run(work) if is_large else work())
        warnings = unknown_parameters(request) + _unknown_photos(served, batch)
        rest = to_json(served.identity | {"warnings": warnings})
        return json_response(b'{"results":[%b],%b' % (b",".join(parts), rest[1:]))

    @app.post(
        "/explain",
        response_model=schemas.Explanation,
        responses=refusals(401, 404, 413, 422, 503),
        openapi_extra=takes_body(schemas.Question),
    )
    async def explain_with_own_photos(request: Request) -> Response:
        """The same as GET, and the user may supply photos. For that the model must be `taste`."""
        question = await read_body(request, schemas.Question)
        served = site.live.current
        vectors: Any = question.vectors
        if question.images:
            if vectors is not None:
                raise InputError("Give images or vectors, not both.")
            _check_item(served, question.item)
            vectors = await _encoded(site, served, question.images)
        given = {} if vectors is None else {"vectors": vectors, "encoder": question.encoder}
        return await _one(site, served, question, unknown_parameters(request), **given)


async def _get(site: Site, request: Request) -> Response:
    return await _one(site, site.live.current, *read_query(request))


async def _one(
    site: Site, served: Served, query: schemas.Query, warnings: list[str], **given: Any
) -> Response:
    _check_item(served, query.item)
    pairs = [(query.user, query.item)]
    work = partial(served.explainer.answer, pairs, query.k, **given, **query.picking())
    ((_, cost),) = _slices(served, pairs, query, len(given.get("vectors", ())))
    (answer,) = work() if cost <= _SLICE else await site.room.long_work.run(work)
    body = explanation(served, site.links, answer)
    site.metrics.explained(body["status"], body["personalised"])
    warnings += _unknown_photos(served, query)
    return json_response(body | served.identity | {"warnings": warnings})


def _rows(site: Site, served: Served, pairs: list[tuple[str, str]], batch: schemas.Batch) -> bytes:
    """Return the JSON of some pairs' results, without the brackets around it."""
    answers = served.explainer.answer(pairs, batch.k, **batch.picking())
    rows = [
        {"user": user, "item": item, **explanation(served, site.links, answer)}
        for (user, item), answer in zip(pairs, answers, strict=True)
    ]
    for kind, count in Counter([(row["status"], row["personalised"]) for row in rows]).items():
        site.metrics.explained(*kind, count)
    return to_json(rows, inf_nan_mode="null")[1:-1]


def _slices(
    served: Served, pairs: list[tuple[str, str]], options: schemas.Options, given: int = 0
) -> Iterator[tuple[list[tuple[str, str]], float]]:
    """Cut the pairs into runs that take a slice each, or hold one pair. Give each one's cost."""
    given += len(options.liked or ())
    start, total = 0, 0.0
    for end, (user, item) in enumerate(pairs):
        cost = served.cost(user, item, options.k, given)
        if total + cost > _SLICE and end > start:
            yield pairs[start:end], total
            start, total = end, 0.0
        total += cost
    if pairs:
        yield pairs[start:], total


def _check_item(served: Served, item: str) -> None:
    if served.index.item_number(item) < 0:
        raise UnknownError(
            f"The model has no item {item[:200]!r}. GET /items?q= finds those that are spelt alike."
        )


def _unknown_photos(served: Served, options: schemas.Options) -> list[str]:
    warnings = []
    for name, photos in (("liked", options.liked), ("among", options.among)):
        if photos and (unknown := [p[:200] for p in photos if served.index.photo_number(p) < 0]):
            warnings.append(f"Ignored {some(unknown)} in {name}: the model has no such photo.")
    return warnings


async def _encoded(site: Site, served: Served, images: Sequence[bytes]) -> FloatArray:
    """Encode one image at a time, so that other requests' pictures get their turn in between."""
    vectors, total = [], 0
    for number, image in enumerate(images):
        name = f"image {number}"
        try:
            pixels = await site.room.files.run(partial(pixels_to_decode, image, _ENCODERS_SIDE))
        except UnreadablePhoto as error:
            raise InputError(f"Cannot read {name}: {error}.") from error
        if (total := total + pixels) > limits.MAX_OWN_PIXELS:
            raise InputError(f"The images may have {limits.MAX_OWN_PIXELS:,} pixels in all.")
        work = partial(encode_photos, served.explainer.encoder, site.weights, [image], names=[name])
        vectors.append(await site.room.pictures(pixels).run(work))
    return np.concatenate(vectors)
