"""What a model is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from puelvis.core.settings import Settings
from puelvis.data.train import Train


@dataclass(frozen=True)
class Users:
    """The users of a batch, one a row."""

    index: Tensor
    """Shape (batch,): the row in a table of users, or -1 for one that training never saw."""
    history: Tensor
    """Shape (batch, photos, width): their own photos, encoded. Empty unless the model reads it."""
    history_mask: Tensor
    """Shape (batch, photos): false for padding."""
    history_item_means: Tensor
    """Shaped like `history`: the mean encoded photo of each one's item, or zero where unknown."""


class Scorer(nn.Module, ABC):
    """Scores an item's photos for a user. One LightningModule trains any of them."""

    reads: ClassVar[Literal["id", "history", "nothing"]] = "id"
    """How it knows a user. One whom it cannot know gets the non-personal order."""
    loss: ClassVar[Literal["bce", "bpr", "softmax"] | None] = "bce"
    """None for a model that needs no training. With "bce", a score is the logit of authorship."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """The settings in which it differs from the general defaults."""
    published: ClassVar[Mapping[str, Any] | None] = None
    """The settings of --preset paper, for a model that has a published recipe."""
    space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "lr": (1e-3, 5e-4, 1e-4, 5e-5, 1e-5),
        "dim": (64, 128, 256, 512, 1024),
    }
    """What `tune` searches. This one is the paper's."""

    def __init__(self, users: int, features: int, settings: Settings) -> None:
        """`users` is the number of user ids to learn, and `features` the vectors' width."""
        super().__init__()
        self.settings = settings

    def prepare(self, train: Train) -> None:
        """Fit what needs no gradient. Keep it in buffers, so that it is saved."""

    @abstractmethod
    def encode(self, vectors: Tensor) -> Tensor:
        """Map (photos, features) to (photos, width): all the work that is done once per photo."""

    @abstractmethod
    def score(self, users: Users, candidates: Tensor, mask: Tensor) -> Tensor:
        """Map encoded (batch, candidates, width) to (batch, candidates); higher is better.

        `mask` is false for padding, which must not affect the other scores. Do not write to the
        tensors: rows may share their memory.
        """
