"""The routes that give picks, and the one that hears of clicks on them."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from fastapi import FastAPI, Request, Response
from pydantic_core import to_json

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError, UnknownError, as_input_error, some
from puelvis.encoders.encoder import await_weights, encode_photos
from puelvis.encoders.words import knows_words
from puelvis.io.images import UnreadablePhoto, pixels_to_decode
from puelvis.site.explainer import Pick
from puelvis.site.feedback.log import Impression
from puelvis.site.serving import limits, schemas
from puelvis.site.serving.admission import take_turn, while_connected
from puelvis.site.serving.live import Served
from puelvis.site.serving.reading import EVENTS, PlainRoute, read_body, read_query, unknown_in_query
from puelvis.site.serving.schemas import refusals, takes_body, takes_query
from puelvis.site.serving.state import AppState

SLICE_SECONDS = 0.05
_ENCODERS_SIDE = 512
_MAX_QUERY_WARNINGS = 5
Row = dict[str, Any]


def add_routes(app: FastAPI, state: AppState) -> None:
    async def explain(request: Request) -> Response:
        """The item's best photos for the user, their own left out."""
        return await _answer_one(state, request, *read_query(request, state.live.current.schemas))

    async def explain_batch(request: Request) -> Response:
        """Many pairs at once. Each has a status, so one unknown item does not fail the rest."""
        takes = state.live.current.schemas
        call = Call(state, request, await read_body(request, takes.batch, takes.names))
        rows, warnings = await call.answer(), unknown_in_query(request) + call.warnings()
        return _json_response({"results": rows, **call.served.identity, "warnings": warnings})

    async def explain_with_own_photos(request: Request) -> Response:
        """The same as GET, and the user may supply photos. For that the model must be `taste`."""
        takes = state.live.current.schemas
        question = await read_body(request, takes.question, takes.names)
        return await _answer_one(state, request, question, unknown_in_query(request))

    async def events(request: Request) -> Response:
        """Report one click, or a list of them. The impression's id stands in for the token."""
        given = await read_body(request, EVENTS)
        return _json_response(_record_clicks(state, given if isinstance(given, list) else [given]))

    first, answer = state.live.current.schemas, schemas.Explanation
    for method, path, endpoint, takes, gives, statuses in [
        ("GET", "/explain", explain, first.query, answer, (401, 404)),
        ("POST", "/explain/batch", explain_batch, first.batch, schemas.BatchAnswer, (401, 413)),
        ("POST", "/explain", explain_with_own_photos, first.question, answer, (401, 404, 413)),
        ("POST", "/events", events, EVENTS, schemas.Recorded, (413,)),
    ]:
        app.router.add_api_route(
            path,
            endpoint,
            methods=[method],
            route_class_override=PlainRoute,
            response_model=gives,
            responses=refusals(*statuses, 422, 503),
            openapi_extra=takes_query(takes) if method == "GET" else takes_body(takes),
        )


async def _answer_one(
    state: AppState, request: Request, asked: dict[str, Any], warnings: list[str]
) -> Response:
    call, vectors = Call(state, request, asked), asked.get("vectors")
    if call.served.index.item_number(asked["item"]) < 0:
        raise UnknownError(f"The model has no item {asked['item'][:200]!r}. Try GET /items?q=.")
    if images := asked.get("images"):
        if vectors is not None:
            raise InputError("Give images or vectors, not both.")
        encoding = _encode_uploads(state, call.served.explainer.encoder, images)
        vectors = await while_connected(request, encoding)
    if vectors is not None:
        call.uploads = {"vectors": vectors, "encoder": asked.get("encoder")}
    (row,) = await call.answer()
    del row["user"], row["item"]
    return _json_response(row | call.served.identity | {"warnings": warnings + call.warnings()})


def _record_clicks(state: AppState, events: list[dict[str, str]]) -> dict[str, Any]:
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


class Card(NamedTuple):
    """One pair of a request, with the request's defaults filled in."""

    user: str
    item: str
    options: Row
    """Its own, which take the place of the request's."""
    k: int
    position: int | None
    is_logged: bool


class Call:
    """A request for picks. A small one is answered at once, and a large one in slices."""

    def __init__(self, state: AppState, request: Request, asked: Row) -> None:
        """`asked` is a batch, or else it is about its one pair."""
        self._state, self._request, self.served = state, request, state.live.current
        self._is_batch, self._k = "pairs" in asked, asked.get("k") or 3
        self.options = _given(asked, self.served.schemas.options)
        self.uploads: Row = {}
        """The keywords `vectors` and `encoder`, which never enter the log."""
        self.cards = self._read_cards(asked)
        self._picks = sum([card.k for card in self.cards])
        if self._picks > limits.MAX_PICKS:
            raise InputError(f"Pairs times k may be {limits.MAX_PICKS:,} at most. Send fewer.")
        self._all_options = [self.options, *[card.options for card in self.cards if card.options]]
        self._query_problems = self._drop_unusable_queries()

    def _read_cards(self, asked: Row) -> list[Card]:
        user, is_logged = asked.get("user") or "", asked.get("log") is not False
        if not self._is_batch:
            return [Card(user, asked["item"], {}, self._k, asked.get("position"), is_logged)]
        names, places, cards = self.served.schemas.options | {"k"}, defaultdict[str, int](int), []
        for pair in asked["pairs"]:
            own_user, own = pair.get("user") or user, _given(pair, names)
            places[own_user] += 1
            position = places[own_user] if pair.get("position") is None else pair["position"]
            own_log = is_logged if pair.get("log") is None else pair["log"]
            k = own.get("k") or self._k
            cards.append(Card(own_user, pair["item"], own, k, position, own_log))
        return cards

    def _drop_unusable_queries(self) -> list[str]:
        """Return what is wrong with each. Their pairs get their usual covers."""
        explainer, problems = self.served.explainer, []
        for options in self._all_options:
            if options.get("query") and (problem := explainer.words.problem(options["query"])):
                if not self._is_batch and not knows_words(explainer.encoder):
                    raise InputError(problem)  # An unknown topic, and no other pair to spare.
                problems.append(problem[:1000])
                options["query"] = ""
        return list(dict.fromkeys(problems))[:_MAX_QUERY_WARNINGS]

    async def answer(self) -> list[Row]:
        """Return a `schemas.BatchRow` for each pair."""
        queries = self._new_queries()
        if queries or not self._is_small():
            rows = await while_connected(self._request, self._in_threads(queries))
        else:
            if self._is_batch:
                await take_turn()
            rows = self._rows(self.cards)
        self._state.metrics.count_pairs([(row["status"], row["personalised"]) for row in rows])
        if "is_head" not in self._request.scope:
            self._record_impressions(rows)
        return rows

    def _new_queries(self) -> set[str]:
        queries = {options["query"] for options in self._all_options if options.get("query")}
        return {query for query in queries if not self.served.explainer.words.is_ready(query)}

    def _is_small(self) -> bool:
        if self.uploads or self._picks > limits.SMALL_PICKS:
            return False
        number, sizes = self.served.index.item_number, self.served.item_sizes
        return (
            all(card.k <= limits.SMALL_K for card in self.cards)
            and sum([sizes[number(card.item)] for card in self.cards]) <= limits.SMALL_CANDIDATES
            and sum(map(self._listed, self._all_options)) <= limits.SMALL_LISTED
        )

    def _listed(self, options: Row) -> int:
        return sum(len(options[name]) for name in self.served.schemas.lists & options.keys())

    async def _in_threads(self, queries: set[str]) -> list[Row]:
        admission = self._state.admission
        if len(queries) > limits.MAX_NEW_QUERIES:
            raise InputError(f"One request may bring {limits.MAX_NEW_QUERIES} new queries at most.")
        if queries:
            weights = self.served.explainer.encoder, self._state.options.weights
            await admission.weights.run(partial(await_weights, *weights, words=True))
        for query in queries:
            await admission.words.run(partial(self.served.explainer.words.prepare, query))
        if self._picks > limits.HUGE_PICKS:
            await self._request.scope["budget"].admit_huge()
        return await self._in_slices()

    async def _in_slices(self) -> list[Row]:
        """Take turns with other large calls. Each slice is sized by how long the last one took."""
        rows: list[Any] = [None] * len(self.cards)

        def answer_slice(numbers: list[int]) -> float:
            started = time.thread_time()
            found = self._rows([self.cards[n] for n in numbers])
            for number, row in zip(numbers, found, strict=True):
                rows[number] = row
            return max(time.thread_time() - started, 1e-4)

        threads, groups, size, seconds = self._state.admission.picks, self._groups(), 1, 0.0
        while numbers := _at_least(size, groups):
            spent = await threads.run(partial(answer_slice, numbers), is_admitted=seconds > 0)
            # Each slice pays again for reading long lists, which must stay a small part of it.
            seconds = seconds or min(max(SLICE_SECONDS, 4 * spent), 10 * SLICE_SECONDS)
            size = max(1, int(len(numbers) * min(seconds / spent, 8)))
        return rows

    def _groups(self) -> Iterator[list[int]]:
        """Give the numbers of the pairs that must be answered together."""
        is_spread = self.options.get("page_variety")
        pages = {card.user for card in self.cards if card.options.get("page_variety", is_spread)}
        groups: dict[object, list[int]] = {}
        for number, card in enumerate(self.cards):
            groups.setdefault(card.user if card.user in pages else number, []).append(number)
        most = min(limits.MAX_PAGE, limits.MAX_VALUES // max(self._listed(self.options), 1))
        if max(map(len, groups.values()), default=0) > most:
            raise InputError(f"With page_variety, one user may have {most:,} pairs in this batch.")
        return iter(groups.values())

    def _rows(self, cards: Sequence[Card]) -> list[Row]:
        served, rows = self.served, []
        pairs = [card[:3] if card.options else card[:2] for card in cards]
        answers = served.explainer.answer(pairs, self._k, **self.uploads, **self.options)
        for card, (picks, status) in zip(cards, answers, strict=True):
            aspect = card.options.get("aspect", self.options.get("aspect"))
            row = {
                "user": card.user,
                "item": card.item,
                "photos": [_describe_pick(served, pick, aspect) for pick in picks],
                "personalised": bool(picks) and picks[0].personalised,
                "status": status,
                "impression": None,
            }
            rows.append(row)
        return rows

    def _record_impressions(self, rows: list[Row]) -> None:
        impressions = self._state.impressions
        answered = zip(self.cards, rows, strict=True)
        shown = [(card, row) for card, row in answered if card.is_logged and row["photos"]]
        for (_, row), name in zip(shown, impressions.new_ids(len(shown)), strict=True):
            row["impression"] = name
        if shown and impressions.log:
            entries = [self._log_entry(card, row) for card, row in shown]
            generation = self.served.model.id
            impressions.served(entries, generation, self.options, uploads=bool(self.uploads))

    def _log_entry(self, card: Card, row: Row) -> Impression:
        """Spell ids as the model does, so that learning and forgetting find them in the log."""
        index, first = self.served.index, row["photos"][0]
        user = index.user_id(index.user_number(card.user), card.user)
        item = index.items[index.item_number(card.item)]
        pick = first["photo"], card.position, first["propensity"], card.options
        return Impression(row["impression"], user, item, *pick)

    def warnings(self) -> list[str]:
        """Name the queries and the entries of lists that were ignored."""
        return self._query_problems + [
            f"Ignored {some(ids)} in {name}: the model has no such {kind}."
            for name, kind, ids in self.served.index.unknown_ids(self.options)
            if name != "exclude"  # A photo that has gone is as good as excluded.
        ]


def _given(asked: Row, names: frozenset[str]) -> Row:
    if names.isdisjoint(asked):
        return {}
    return {name: value for name, value in asked.items() if name in names and value is not None}


def _at_least(size: int, groups: Iterator[list[int]]) -> list[int]:
    numbers: list[int] = []
    while len(numbers) < size and (group := next(groups, None)):
        numbers += group
    return numbers


def _describe_pick(served: Served, pick: Pick, aspect: str | None) -> Row:
    """Build a `schemas.Photo` by hand: validating our own answer costs more than finding it."""
    row = dict(vars(pick), url=served.url(pick.photo, aspect), credit=served.credit(pick.photo))
    del row["personalised"]
    row["reason_url"] = row["reason_credit"] = None
    if (reason := pick.reason) is not None:
        is_given = reason.startswith("given:")
        if (served.index.is_shown is None and not is_given) or served.is_shown(reason):
            row |= {"reason_url": served.url(reason), "reason_credit": served.credit(reason)}
        elif not is_given:
            row["reason"] = None
    return row


def _json_response(body: dict[str, Any]) -> Response:
    return Response(to_json(body, inf_nan_mode="null"), media_type="application/json")


async def _encode_uploads(
    state: AppState, encoder: str | None, images: Sequence[bytes]
) -> FloatArray:
    admission, vectors = state.admission, []
    sizes = await admission.files.run(partial(_count_pixels, images))
    await admission.weights.run(partial(await_weights, encoder, state.options.weights))
    # One at a time, so that other requests' pictures get their turn in between.
    for number, (image, pixels) in enumerate(zip(images, sizes, strict=True)):
        work = partial(encode_photos, encoder, state.options.weights, [image], number)
        threads = admission.uploads if pixels <= limits.SMALL_PIXELS else admission.large_pictures
        vectors.append(await threads.run(work))
    return np.concatenate(vectors)


def _count_pixels(images: Sequence[bytes]) -> list[int]:
    sizes = []
    for number, image in enumerate(images):
        with as_input_error(UnreadablePhoto, f"Cannot read image {number}"):
            sizes.append(pixels_to_decode(image, _ENCODERS_SIDE))
    if sum(sizes) > limits.MAX_OWN_PIXELS:
        raise InputError(f"The images may have {limits.MAX_OWN_PIXELS:,} pixels in all.")
    return sizes
