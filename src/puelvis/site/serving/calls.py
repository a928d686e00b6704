"""A call for picks, as any of the routes may bring it: a small one is answered at once, and a
large one in slices that take turns with the others'.
"""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from starlette.requests import Request

from puelvis.core.errors import InputError, some
from puelvis.site.feedback.log import Impression
from puelvis.site.serving import limits
from puelvis.site.serving.admission import Steps, take_turn, while_connected
from puelvis.site.serving.answers import described
from puelvis.site.serving.state import AppState
from puelvis.site.serving.waiting import await_weights

SLICE_SECONDS = 0.05
_NAME_PHOTOS = ("liked", "among")
Row = dict[str, Any]


class Call:
    def __init__(self, state: AppState, request: Request, asked: Row) -> None:
        """`asked` is a batch, or else it is about its one pair."""
        self._state, self._request, self._asked = state, request, asked
        self.served, self.k = state.live.current, int(asked.get("k") or 3)
        names, user = self.served.questions.options, asked.get("user") or ""
        self.options = _given(asked, names)
        self.uploads: Row = {}
        """The keywords `vectors` and `encoder`, which never enter the log."""
        self.pairs: list[tuple[str, str, Row]]
        if "pairs" in asked:
            names |= {"k"}
            self.pairs = [
                (pair.get("user") or user, pair["item"], _given(pair, names))
                for pair in asked["pairs"]
            ]
        else:
            self.pairs = [(user, asked["item"], {})]
        self._ks: list[int] = [own.get("k", self.k) for _, _, own in self.pairs]
        if sum(self._ks) > limits.MAX_PICKS:
            raise InputError(
                f"Pairs times k may be {limits.MAX_PICKS:,} at most. Send smaller batches."
            )
        self._all_options = [own for _, _, own in self.pairs if own]
        if self.options:
            self._all_options.append(self.options)

    async def answered(self) -> list[Row]:
        """Return a `schemas.BatchRow` for each pair."""
        queries = self._new_queries() if self._all_options else set()
        if queries or not self._is_small():
            rows = await while_connected(self._request, self._in_threads(queries))
        else:
            if len(self.pairs) > 1:
                await take_turn()
            rows = self._rows(self.pairs)
        self._state.metrics.explained([(row["status"], row["personalised"]) for row in rows])
        if self._asked.get("log") is not False and "is_head" not in self._request.scope:
            shown, impressions = [row for row in rows if row["photos"]], self._state.impressions
            for row, name in zip(shown, impressions.new_ids(len(shown)), strict=True):
                row["impression"] = name
            if impressions.log:
                self._log(rows)
        return rows

    def _new_queries(self) -> set[str]:
        queries = {options["query"] for options in self._all_options if options.get("query")}
        return {query for query in queries if not self.served.explainer.words.is_ready(query)}

    def _is_small(self) -> bool:
        if self.uploads or sum(self._ks) > limits.SMALL_PICKS:
            return False
        number, sizes = self.served.index.item_number, self.served.item_sizes
        return (
            max(self._ks, default=0) <= limits.SMALL_K
            and sum([sizes[number(item)] for _, item, _ in self.pairs]) <= limits.SMALL_CANDIDATES
            and sum(map(self._listed, self._all_options)) <= limits.SMALL_LISTED
        )

    def _listed(self, options: Row) -> int:
        return sum(len(options[name]) for name in self.served.questions.lists & options.keys())

    async def _in_threads(self, queries: set[str]) -> list[Row]:
        admission = self._state.admission
        if len(queries) > limits.MAX_NEW_QUERIES:
            raise InputError(
                f"One request may bring {limits.MAX_NEW_QUERIES} new queries at most. Send fewer."
            )
        if queries:
            weights = self.served.explainer.encoder, self._state.weights
            await admission.weights.run(partial(await_weights, *weights, words=True))
        for query in queries:
            await admission.words.run(partial(self.served.explainer.words.prepare, query))
        if sum(self._ks) > limits.HUGE_PICKS:
            await self._request.scope["budget"].admit_huge()
        return await admission.picks.in_turns(self._in_slices())

    def _in_slices(self) -> Steps[list[Row]]:
        """Size each slice by how long the last one took."""
        rows: list[Any] = [None] * len(self.pairs)
        groups, size, seconds = self._groups(), 1, 0.0
        while numbers := _at_least(size, groups):
            started = time.thread_time()
            found = self._rows([self.pairs[n] for n in numbers])
            for number, row in zip(numbers, found, strict=True):
                rows[number] = row
            spent = max(time.thread_time() - started, 1e-4)
            # Each slice pays again for reading long lists, which must stay a small part of it.
            seconds = seconds or min(max(SLICE_SECONDS, 4 * spent), 10 * SLICE_SECONDS)
            size = max(1, int(len(numbers) * min(seconds / spent, 8)))
            yield
        return rows

    def _groups(self) -> Iterator[list[int]]:
        """Give the numbers of the pairs that must be answered together."""
        is_spread = self.options.get("page_variety")
        pages = {user for user, _, own in self.pairs if own.get("page_variety", is_spread)}
        groups: dict[object, list[int]] = {}
        for number, (user, _, _) in enumerate(self.pairs):
            groups.setdefault(user if user in pages else number, []).append(number)
        most = min(limits.MAX_PAGE, limits.MAX_VALUES // max(self._listed(self.options), 1))
        if max(map(len, groups.values()), default=0) > most:
            raise InputError(f"With page_variety, one user may have {most:,} pairs in this batch.")
        return iter(groups.values())

    def _rows(self, pairs: Sequence[tuple[str, str, Row]]) -> list[Row]:
        served, links, aspect = self.served, self._state.links, self.options.get("aspect")
        asked = [pair if pair[2] else pair[:2] for pair in pairs]
        answers = served.explainer.answer(asked, self.k, **self.uploads, **self.options)
        return [
            {
                "user": user,
                "item": item,
                "photos": [described(served, links, p, own.get("aspect", aspect)) for p in picks],
                "personalised": bool(picks) and picks[0].personalised,
                "status": status,
                "impression": None,
            }
            for (user, item, own), (picks, status) in zip(pairs, answers, strict=True)
        ]

    def _log(self, rows: list[Row]) -> None:
        index, is_batch, shown = self.served.index, "pairs" in self._asked, []
        users = {row["user"] for row in rows}
        # Spelt as the model spells them, so that learning and forgetting find them in the log.
        ids = {u: index.users[n] if (n := index.user_number(u)) >= 0 else u.strip() for u in users}
        places = dict.fromkeys(users, 0)
        asked = self._asked["pairs"] if is_batch else [self._asked]
        for row, given, (user, item, own) in zip(rows, asked, self.pairs, strict=True):
            places[user] += 1
            if row["impression"]:
                if (position := given.get("position")) is None and is_batch:
                    position = places[user]
                first, item = row["photos"][0], index.items[index.item_number(item)]
                pick = first["photo"], position, first["propensity"], own
                shown.append(Impression(row["impression"], ids[user], item, *pick))
        generation, uploads = self.served.model.id, bool(self.uploads)
        self._state.impressions.served(shown, generation, self.options, uploads=uploads)

    def warnings(self) -> list[str]:
        """Name what the call's lists hold and the model does not."""
        if not self.options:
            return []
        index, lists = self.served.index, self.options
        history = [getattr(entry, "item", entry) for entry in lists.get("history", ())]
        checks = [(name, "photo", lists.get(name, ()), index.photo_number) for name in _NAME_PHOTOS]
        return [
            f"Ignored {some(unknown)} in {name}: the model has no such {kind}."
            for name, kind, ids, number in [
                *checks,
                ("history", "item", history, index.item_number),
            ]
            if (unknown := [one[:200] for one in ids if number(one) < 0])
        ]


def _given(asked: Row, names: frozenset[str]) -> Row:
    return {name: value for name, value in asked.items() if name in names and value is not None}


def _at_least(size: int, groups: Iterator[list[int]]) -> list[int]:
    numbers: list[int] = []
    while len(numbers) < size and (group := next(groups, None)):
        numbers += group
    return numbers
