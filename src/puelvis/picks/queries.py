"""Checks what a caller asks for, and turns it into a query."""

from collections.abc import Iterable
from numbers import Integral
from typing import TypedDict

import numpy as np
import torch
from numpy.typing import ArrayLike

from puelvis.core.arrays import IntArray
from puelvis.core.errors import InputError, unknown_name
from puelvis.data.features import first_unusable
from puelvis.picks.index import Index
from puelvis.picks.query import NO_PHOTOS, Given, Query
from puelvis.saved.model import SavedModel, check_encoder


class Keywords(TypedDict, total=False):
    """The fields of `Picking`, as Python takes them. None leaves the default."""

    personal: float | None
    variety: float | None
    exclude: Iterable[str] | None
    among: Iterable[str] | None
    liked: Iterable[str] | None


def query_of(
    model: SavedModel,
    index: Index,
    k: int,
    picking: Keywords,
    vectors: ArrayLike | None = None,
    encoder: str | None = None,
) -> Query:
    if not isinstance(k, Integral) or k < 1:
        raise InputError(f"k is {k}. It must be a whole number, 1 or more.")
    for name in picking.keys() - Keywords.__optional_keys__:
        raise unknown_name("keyword", name, Keywords.__annotations__)
    given = None
    if vectors is not None:
        check_encoder(model.encoder, encoder)
        given = encode(model, index, vectors)
        if not model.scorer.reads_history:
            raise InputError(
                f"The model {model.name} cannot use a user's photos at query time. Train with "
                "--model taste, or name catalogue photos as `liked`."
            )
    defaults = model.defaults
    among = picking.get("among")
    return Query(
        k,
        _share("personal", picking.get("personal"), defaults["personal"]),
        _share("variety", picking.get("variety"), defaults["variety"]),
        _numbers(index, picking.get("exclude")),
        None if among is None else _numbers(index, among),
        _numbers(index, picking.get("liked")),
        given,
    )


def _share(name: str, value: object, default: float) -> float:
    if value is None:
        return default
    if not isinstance(value, int | float | np.number) or not 0 <= value <= 1:
        raise InputError(f"{name} is {value!r}. It must be a number from 0 to 1.")
    return float(value)


def _numbers(index: Index, photos: Iterable[str] | None) -> IntArray:
    """An unknown photo is passed over: it may have been taken down since the caller saw it."""
    if photos is None:
        return NO_PHOTOS
    numbers = map(index.photo_number, [photos] if isinstance(photos, str) else photos)
    return np.array([number for number in dict.fromkeys(numbers) if number >= 0], int)


@torch.no_grad()
def encode(model: SavedModel, index: Index, vectors: ArrayLike) -> Given:
    try:
        with np.errstate(over="ignore"):
            matrix = np.array(vectors, dtype=np.float32, ndmin=2, order="C")
    except (ValueError, TypeError) as error:
        raise InputError("The vectors must be rows of numbers, all of one length.") from error
    if matrix.ndim != 2 or not len(matrix) or matrix.shape[1] != model.features:
        raise InputError(
            f"The vectors have shape {matrix.shape}, but this model takes (n, "
            f"{model.features}), from the encoder {model.encoder or 'of its training'}."
        )
    if problem := first_unusable(matrix):
        raise InputError(f"Vector {problem[0]} {problem[1]}.")
    encoded = model.scorer.encode(torch.from_numpy(matrix)).numpy()
    embeddings = (
        model.projection.of(matrix) if model.projection else index.embeddings_from_encoded(encoded)
    )
    return Given(encoded, embeddings)
