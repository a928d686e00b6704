"""What a negative sampler is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.core.errors import InputError
from puelvis.core.plugins import PlugIn, configure
from puelvis.core.settings import Settings
from puelvis.data.split import Train


class Snapshot(NamedTuple):
    """The model as it stands before an epoch. It does not change as the training goes on."""

    epoch: int
    """The number of epochs that it has been trained for."""
    score: Callable[[IntArray, IntArray], FloatArray]
    """Maps users and photos, pair by pair, to their scores."""
    encoded: FloatArray
    """Each training photo as the model encodes it."""


class Sampler(PlugIn, ABC):
    """Says which photos may serve as a user's negatives.

    Proposing photos, leaving out the user's own and retrying are the batcher's job.
    """

    percentile: float | None = None
    """The setting --percentile. A sampler that uses it gives its default here."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        configure(self, "sampler", settings.own("sampler"))
        if settings.percentile is not None:
            self.percentile = settings.percentile

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if is_weighting(cls) and cls.admits is Sampler.admits:
            cls.admits = admit_all  # type: ignore[method-assign]
        owner = next(base for base in cls.__mro__ if {"admits", "admits_grid"} & vars(base).keys())
        if "admits_grid" not in vars(owner):  # An inherited fast form would ignore the new rule.
            cls.admits_grid = Sampler.admits_grid  # type: ignore[method-assign]

    def fit(self, train: Train) -> None:
        """Learn what `admits` needs. Users and photos are numbered as in `train`."""

    def observe(self, model: Snapshot) -> None:
        """Look at the model before each epoch, whose negatives are then drawn anew."""

    @abstractmethod
    def admits(self, users: IntArray, photos: IntArray) -> BoolArray:
        """Say, pair by pair, whether the photo may serve as a negative for the user."""

    def admits_grid(self, users: IntArray, photos: IntArray) -> BoolArray:
        """Do as `admits` for each pair of each group.

        Shapes (groups, a) and (groups, b) give (groups, a, b). Override it
        where a matrix product is faster than going pair by pair.
        """
        each_user, each_photo = np.broadcast_arrays(users[:, :, None], photos[:, None, :])
        verdicts = self.admits(each_user.ravel(), each_photo.ravel())
        return as_verdicts(self, verdicts, (each_user.size,)).reshape(each_user.shape)

    def weights(self, users: IntArray, photos: IntArray) -> FloatArray:
        """Say, pair by pair, how much an admitted negative counts in the loss: from 0 to 1.

        A sampler that defines this need not define `admits`.
        """
        return np.ones(len(users), dtype=np.float32)


def admit_all(self: Sampler, users: IntArray, photos: IntArray) -> BoolArray:
    return np.ones(len(users), dtype=bool)


def is_weighting(sampler: type[Sampler]) -> bool:
    return sampler.weights is not Sampler.weights


def is_observing(sampler: type[Sampler]) -> bool:
    return sampler.observe is not Sampler.observe


def uses_percentile(sampler: type[Sampler]) -> bool:
    return any("percentile" in vars(each) for each in sampler.__mro__ if each is not Sampler)


def as_verdicts(sampler: Sampler, answer: Any, shape: tuple[int, ...]) -> BoolArray:
    """Refuse what NumPy would silently read as "all true"."""
    verdicts, name = np.asarray(answer), type(sampler).__name__
    if verdicts.size != np.prod(shape):
        raise InputError(f"{name}.admits must give one verdict per pair, not {verdicts.shape}.")
    if verdicts.dtype != bool and not np.isin(verdicts, (0, 1)).all():
        raise InputError(
            f"{name}.admits must give True or False. To let a negative count by degrees, define "
            "weights(users, photos)."
        )
    return verdicts.astype(bool, copy=False).reshape(shape)


class DrawingSampler(Sampler):
    """Supplies all the negatives itself, and so needs the paper's batching."""

    admits = admit_all

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> IntArray:
        """Return every training photo's negatives, shape (photos, slots); -1 in an empty slot."""
