"""Answers the question: which photos of this item, for this user?"""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.core.errors import InputError, UnknownError
from puelvis.data.features import first_unusable
from puelvis.explainer import saved
from puelvis.explainer.catalogue import Index
from puelvis.explainer.threads import for_each
from puelvis.models.base import Users


@dataclass(frozen=True)
class Pick:
    photo: str
    score: float
    personalised: bool
    reason: str | None = None
    """The user's own photo that is most like this one; "given:0" is the first one given."""


class _Best(NamedTuple):
    """Each query's best photos, shape (queries, k), with -1 where there is none."""

    photos: IntArray
    scores: FloatArray
    reasons: IntArray


class Explainer:
    """A saved model, ready to answer. It does not change once loaded, so threads may share it."""

    def __init__(self, model: saved.SavedModel) -> None:
        self._model, self._index = model, Index(model)
        self._ranker = self._index.ranker
        self._users = {user: n for n, user in enumerate(self._index.users.tolist())}
        self._items = {item: n for n, item in enumerate(self._index.items.tolist())}
        # Row -1 stands for no photo.
        self._photos = np.append(model.catalogue["photo"].to_numpy(object), np.array([None]))
        self._crowd_scores = torch.tensor(model.catalogue["crowd_score"].to_numpy())
        self._centre = model.encoded.mean(0)
        self._ranker.histories  # noqa: B018 (built now, and not during the first request)

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        return cls(saved.load(Path(folder)))

    @property
    def encoder(self) -> str | None:
        """The name of the encoder whose vectors this model understands, where it is known."""
        return self._model.encoder

    def explain(
        self,
        user: str,
        item: str,
        k: int = 3,
        *,
        vectors: ArrayLike | None = None,
        encoder: str | None = None,
    ) -> list[Pick]:
        """Return the item's k best photos for the user, their own left out.

        An unknown user gets the non-personal order, unless `vectors` gives some photos of theirs.
        Name the `encoder` of those to have it checked.
        """
        _check_k(k)
        if str(item) not in self._items:
            raise UnknownError(f"The model has no item {item!r}. `puelvis update` adds new items.")
        users, items = self._numbers([user], self._users), self._numbers([item], self._items)
        names = self._photos
        if vectors is None:
            best, personalised = self._best(users, items, k), bool(self._ranker.knows(users)[0])
            reasons = names[best.reasons[0]].tolist()
        else:
            check_encoder(self.encoder, encoder)
            given = self._encode(vectors)
            best, personalised = self._best(users, items, k, given), True
            reasons = [names[n] if n >= -1 else f"given:{-2 - n}" for n in best.reasons[0]]
        return [
            Pick(names[photo], float(score), personalised, reason)
            for photo, score, reason in zip(best.photos[0], best.scores[0], reasons, strict=True)
            if photo >= 0
        ]

    def explain_many(self, pairs: pd.DataFrame, k: int = 3) -> pd.DataFrame:
        """Explain each row of `user` and `item`. A pair without photos keeps one row, with why.

        Returns user, item, rank, photo, score, personalised, reason and status, in the order
        asked, indexed by the pair's position.
        """
        _check_k(k)
        if missing := {"user", "item"} - set(pairs.columns):
            raise InputError(f"The pairs have no {min(missing)!r} column.")
        pairs = (
            pairs[["user", "item"]].convert_dtypes().astype("str").fillna("").reset_index(drop=True)
        )
        users = self._numbers(pairs["user"].tolist(), self._users)
        items = self._numbers(pairs["item"].tolist(), self._items)
        asked = np.flatnonzero(items >= 0)
        sizes = self._index.by_item.sizes[items[asked]]
        k = min(k, sizes.max(initial=1))
        every = _Best(*(np.full((len(pairs), k), fill) for fill in (-1, np.nan, -1)))

        def answer(rows: IntArray) -> None:
            for whole, part in zip(every, self._best(users[rows], items[rows], k), strict=True):
                whole[rows, : part.shape[1]] = part

        for_each(answer, [asked[chunk] for chunk in self._ranker.chunks(users[asked], sizes)])
        pair, place = np.nonzero((every.photos >= 0) | (np.arange(k) == 0))
        found = every.photos[pair, place] >= 0
        problem = np.where(items[pair] < 0, "unknown item", "no photos by others")
        return pairs.iloc[pair].assign(
            rank=pd.arrays.IntegerArray(place + 1, mask=~found),
            photo=pd.array(self._photos[every.photos[pair, place]], dtype="str"),
            score=np.where(found, every.scores[pair, place], np.nan),
            personalised=self._ranker.knows(users)[pair] & found,
            reason=pd.array(self._photos[every.reasons[pair, place]], dtype="str"),
            status=np.where(found, "ok", problem),
        )

    def score(self, user: str, vectors: ArrayLike) -> FloatArray:
        """Score one item's candidates, shape (n, features), for the user. Higher is better."""
        candidates = self._encode(vectors)[None]
        mask = torch.ones(candidates.shape[:2], dtype=torch.bool)
        return self._ranker.score(self._numbers([user], self._users), candidates, mask)[0].numpy()

    @staticmethod
    def _numbers(ids: Iterable[object], numbers: dict[str, int]) -> IntArray:
        return np.array([numbers.get(str(name), -1) for name in ids], dtype=int)

    @torch.no_grad()
    def _encode(self, vectors: ArrayLike) -> Tensor:
        try:
            with np.errstate(over="ignore"):
                matrix = np.array(vectors, dtype=np.float32, ndmin=2, order="C")
        except (ValueError, TypeError) as error:
            raise InputError("The vectors must be rows of numbers, all of one length.") from error
        if matrix.ndim != 2 or not len(matrix) or matrix.shape[1] != self._model.features:
            raise InputError(
                f"The vectors have shape {matrix.shape}, but this model takes (n, "
                f"{self._model.features}), from the encoder {self.encoder or 'of its training'}."
            )
        if problem := first_unusable(matrix):
            raise InputError(f"Vector {problem[0]} {problem[1]}.")
        return self._model.scorer.encode(torch.from_numpy(matrix))

    @torch.no_grad()
    def _best(self, users: IntArray, items: IntArray, k: int, given: Tensor | None = None) -> _Best:
        """`given` holds encoded photos of the only user. Reason -2 - n is the n-th of those."""
        ranker = self._ranker
        photos, real = self._index.by_item.padded(items)
        real &= ranker.people.author[photos] != users[:, None]
        own, has_own = ranker.people.history.padded(users)
        has_own &= ranker.knows(users)[:, None]
        history, mask = ranker.gather(own), torch.from_numpy(real)

        scores = self._crowd_scores[photos]
        if given is not None:
            scores = ranker.scorer.score(self._guest(users, given), ranker.gather(photos), mask)
            history = torch.cat([history, given[None]], dim=1)
            own = np.hstack([own, -2 - np.arange(len(given))[None]])
            has_own = np.hstack([has_own, np.ones((1, len(given)), dtype=bool)])
        elif (known := (users >= 0) & ranker.needs_no_crowd(users)).any():
            rows = torch.from_numpy(known)
            scores[rows] = ranker.score(users[known], ranker.gather(photos[known]), mask[rows])

        ordered, places = scores.masked_fill(~mask, -torch.inf).sort(
            dim=1, descending=True, stable=True
        )
        best = np.take_along_axis(np.where(real, photos, -1), places[:, :k].numpy(), axis=1)
        return _Best(best, ordered[:, :k].numpy(), self._reasons(best, own, history, has_own))

    def _guest(self, users: IntArray, given: Tensor) -> Users:
        """Add the given photos to whatever the catalogue holds of the user."""
        if self._model.scorer.reads != "history":
            raise InputError(
                f"The model {self._model.scorer.settings.model} cannot use a user's photos at "
                "query time. Train with --model taste."
            )
        known = self._ranker.users(users)
        return Users(
            known.index,
            torch.cat([known.history, given[None]], dim=1),
            torch.cat([known.history_mask, torch.ones(1, len(given), dtype=torch.bool)], dim=1),
            torch.cat([known.history_item_means, torch.zeros_like(given[None])], dim=1),
        )

    def _reasons(
        self, best: IntArray, own: IntArray, history: Tensor, has_own: BoolArray
    ) -> IntArray:
        if not has_own.any():
            return np.full_like(best, -1)
        picks, history = self._ranker.gather(best.clip(0)) - self._centre, history - self._centre
        likeness = (picks @ history.mT / history.norm(dim=2)[:, None].clamp_min(1e-12)).numpy()
        nearest = np.where(has_own[:, None], likeness, -np.inf).argmax(2)
        return np.where(
            (best >= 0) & has_own.any(1, keepdims=True), np.take_along_axis(own, nearest, 1), -1
        )


def _check_k(k: int) -> None:
    if k < 1:
        raise InputError(f"k is {k}. It must be 1 or more.")


def check_encoder(ours: str | None, theirs: str | None) -> None:
    if ours and theirs and ours != theirs:
        raise InputError(
            f"These vectors come from the encoder {theirs}, but the model was trained on {ours}. "
            f"Embed the photos with --encoder {ours}."
        )
