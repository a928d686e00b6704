"""What a model is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from puelvis.core.plugins import PlugIn, configure
from puelvis.core.settings import Settings
from puelvis.data.split import Train
from puelvis.models.losses import Loss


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


class Scorer(nn.Module, PlugIn, ABC):
    """Scores an item's photos for a user. One LightningModule trains any of them."""

    reads: Literal["id", "history", "both", "nothing"] = "id"
    """How it knows a user. One whom it cannot know gets the non-personal order.

    With "both" a history is enough, so `users.index` may be -1.
    """
    loss: ClassVar[str | type[Loss] | None] = "bce"
    """Its loss unless another is asked for. None for a model that needs no training."""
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
        configure(self, "model", settings.own("model"))

    @property
    def reads_id(self) -> bool:
        return self.reads in ("id", "both")

    @property
    def reads_history(self) -> bool:
        return self.reads in ("history", "both")

    def user_tables(self, users: int) -> dict[str, nn.Embedding]:
        """Return, by name, the embeddings that have a row for each of so many users."""
        return {
            name: layer
            for name, layer in self.named_modules()
            if isinstance(layer, nn.Embedding) and layer.num_embeddings == users and self.reads_id
        }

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

    def score_rows(self, users: Users, encoded: Tensor, rows: Tensor, mask: Tensor) -> Tensor:
        """Score a training batch, whose (batch, candidates) are `rows` of (photos, width)."""
        return self.score(users, nn.functional.embedding(rows, encoded), mask)
