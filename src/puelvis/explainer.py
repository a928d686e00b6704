"""Answers the question: which photos of this item, for this user?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self, Unpack

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError, UnknownError
from puelvis.io.ids import match_ids
from puelvis.picks.index import Index
from puelvis.picks.picker import STATUSES, Picker
from puelvis.picks.queries import Keywords, encode, query_of
from puelvis.picks.reasons import in_words
from puelvis.saved import storage
from puelvis.saved.heritage import replace_model


@dataclass(frozen=True)
class Pick:
    photo: str
    score: float
    personalised: bool
    reason: str | None = None
    """The user's own or liked photo that is most like this one; "given:0" is the first given."""
    why: str = ""
    """Why it was chosen, as a sentence."""


class Answer(NamedTuple):
    picks: list[Pick]
    status: str
    """One of "ok", "unknown item", "no photos by others" and "nothing left to show"."""


class Explainer:
    """A saved model, ready to answer. It does not change once loaded, so threads may share it."""

    def __init__(self, model: storage.SavedModel) -> None:
        self.model, self.index = model, Index(model)
        self._picker = Picker(model, self.index)
        words = partial(in_words, flaws=self.index.flaws, boost_column=model.policy.boost_column)
        self._why = cache(words)

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        return cls(storage.load(Path(folder)))

    def save(self, folder: str | PathLike[str]) -> None:
        """Save to a new folder, or over a model, whose takedowns and rules then carry over."""
        replace_model(self.model, Path(folder))

    def __reduce__(self) -> tuple[type[Self], tuple[storage.SavedModel]]:
        return type(self), (self.model,)

    def __repr__(self) -> str:
        model, index = self.model, self.index
        data = repr(model.about["dataset"]) + " (synthetic)" * model.about["synthetic"]
        return (
            f"<Explainer: {model.name} on {data}, {len(index.users):,} users, "
            f"{len(index.items):,} items, {len(index.rows):,} photos>"
        )

    @property
    def encoder(self) -> str | None:
        """The name of the encoder whose vectors this model understands, where it is known."""
        return self.model.encoder

    def explain(
        self,
        user: str,
        item: str,
        k: int = 3,
        *,
        vectors: ArrayLike | None = None,
        encoder: str | None = None,
        **picking: Unpack[Keywords],
    ) -> list[Pick]:
        """Return the item's k best photos for the user, their own left out.

        An unknown user gets the visitor's order, unless `vectors` or `liked` tell of their taste.

        Args:
            vectors: Photos that the user took, encoded. Name their `encoder` to have it checked.
            personal: From the visitor's order (0) to the model's score alone (1).
            variety: How far to spread the picks over views and authors, from 0 to 1.
            exclude: Photos not to return.
            among: The only photos to return.
            liked: Catalogue photos that the user liked.
        """
        (answer,) = self.answer([(user, item)], k, vectors=vectors, encoder=encoder, **picking)
        if answer.status == "unknown item":
            raise unknown_item(item)
        return answer.picks

    def answer(
        self,
        pairs: Sequence[tuple[str, str]],
        k: int = 3,
        *,
        vectors: ArrayLike | None = None,
        encoder: str | None = None,
        **picking: Unpack[Keywords],
    ) -> list[Answer]:
        """Do as `explain` for each (user, item), with a status. It is the quick way to a page."""
        index, why = self.index, self._why
        query = query_of(self.model, index, k, picking, vectors, encoder)
        users = np.array([index.user_number(user) for user, _ in pairs], int)
        items = np.array([index.item_number(item) for _, item in pairs], int)
        picks, is_personal, status = self._picker.lists(users, items, query)
        reasons = index.photos[np.maximum(picks.reasons, -1)]
        if query.given:
            is_given = picks.reasons < -1
            reasons[is_given] = [f"given:{-2 - n}" for n in picks.reasons[is_given]]
        columns = index.photos[picks.photos], picks.scores, reasons, picks.grounds
        lists = zip(*(part.tolist() for part in (is_personal, status, *columns)), strict=True)
        return [
            Answer(
                [
                    Pick(photo, score, personalised, reason, why(grounds))
                    for photo, score, reason, grounds in zip(*parts, strict=True)
                    if photo is not None
                ],
                STATUSES[number],
            )
            for personalised, number, *parts in lists
        ]

    def explain_many(
        self, pairs: pd.DataFrame, k: int = 3, **picking: Unpack[Keywords]
    ) -> pd.DataFrame:
        """Explain each row of `user` and `item`. A pair without photos keeps one row, with why.

        Returns user, item, rank, photo, score, personalised, reason, status and why, in the order
        asked, indexed by the pair's position. The keywords of `explain` hold for every pair.
        """
        query = query_of(self.model, self.index, k, picking)
        if missing := {"user", "item"} - set(pairs.columns):
            raise InputError(f"The pairs have no {min(missing)!r} column.")
        ids, numbers = {}, []
        for kind, known in (("user", self.index.user_ids), ("item", self.index.item_ids)):
            ids[kind] = match_ids(pairs[kind].reset_index(drop=True), known, kind)
            numbers.append(known.get_indexer(ids[kind]))
        picks, is_personal, status = self._picker.lists(numbers[0], numbers[1], query)

        pair, place = np.nonzero((picks.photos >= 0) | (np.arange(picks.photos.shape[1]) == 0))
        photos, scores, reasons, grounds = (part[pair, place] for part in picks)
        found, names = photos >= 0, self.model.catalogue["photo"].array
        kind, kinds = pd.factorize(grounds)
        words = pd.array([self._why(grounds) for grounds in kinds.tolist()], dtype="str")
        return (
            pd.DataFrame(ids)
            .iloc[pair]
            .assign(
                rank=pd.arrays.IntegerArray(place + 1, mask=~found),
                photo=names.take(photos, allow_fill=True),
                score=np.where(found, scores, np.nan),
                personalised=is_personal[pair] & found,
                reason=names.take(reasons, allow_fill=True),
                status=pd.array(STATUSES, dtype="str").take(status[pair]),
                why=words.take(np.where(found, kind, -1), allow_fill=True),
            )
        )

    def score(self, user: str, vectors: ArrayLike) -> FloatArray:
        """Score one item's candidates, shape (n, features), for the user. Higher is better.

        This is the model's own score: no rule, policy or other step of a pick touches it.
        """
        candidates = torch.from_numpy(encode(self.model, self.index, vectors).encoded)[None]
        mask = torch.ones(candidates.shape[:2], dtype=torch.bool)
        users = np.array([self.index.user_number(user)])
        return self.index.batch_scorer.score(users, candidates, mask)[0].numpy()


def unknown_item(item: str) -> UnknownError:
    return UnknownError(f"The model has no item {item!r}. `puelvis update` adds new items.")
