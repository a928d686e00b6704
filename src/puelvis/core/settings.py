"""The settings of a run: its protocol, its training and its hardware."""

from typing import Literal

from pydantic import Field

from puelvis.core.section import Section


class Protocol(Section):
    """What is held out, and which cases count."""

    split_seed: int = Field(0, ge=0, description="Seed of the split.")
    holdout: Literal["random", "latest"] = Field(
        "random", description="Hold out at random, or the latest by date."
    )
    unit: Literal["review", "photo"] = Field(
        "review", description="Hold out a whole review, or one photo."
    )
    scenario: Literal["in-matrix", "cold-user", "cold-item", "cold-both"] = Field(
        "in-matrix", description="What training never sees."
    )
    given_photos: int = Field(0, ge=0, description="Photos of a cold user given at query time.")
    cold_share: float = Field(0.2, gt=0, lt=1, description="Share of users or items made cold.")
    min_user_photos: int = Field(10, ge=0, description="Count cases whose user has this many.")
    min_candidates: int = Field(10, ge=0, description="Count cases with this many candidates.")
    average: Literal["case", "user"] = Field("case", description="Average over cases or users.")

    @property
    def name(self) -> str:
        given = f"+{self.given_photos}" if self.has_cold_users else ""
        return f"{self.scenario}{given}/{self.holdout}/{self.unit}"

    @property
    def has_cold_users(self) -> bool:
        return self.scenario in ("cold-user", "cold-both")

    @property
    def is_papers(self) -> bool:
        """Whether it holds out what the paper does: one review per known user, at random."""
        return self.name == Protocol().name


class Settings(Section):
    """How a model is trained. `training.recipes` fills in what the user leaves out."""

    model: str = Field("taste", description="A model's name, or module:Class.")
    sampler: str = Field("uniform", description="A sampler's name, or module:Class.")
    preset: Literal["own", "paper"] = Field(
        "own", description="Our defaults, or the published recipe."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Seed of the training.")
    lr: float = Field(1e-3, gt=0, description="Adam's learning rate.")
    dim: int = Field(64, ge=1, description="Width of the model.")
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout rate.")
    epochs: int | None = Field(
        None, ge=0, description="Fix the number of epochs. Otherwise validation chooses it."
    )
    max_epochs: int = Field(40, ge=1, description="Most epochs that validation may choose.")
    batch_size: int = Field(820, ge=1, description="Positives in a batch.")
    batching: Literal["blocked", "paper"] = Field(
        "blocked", description="Negatives from within the batch (fast), or as in the paper."
    )
    block_size: int = Field(8, ge=2, le=256, description="Photos in a block of blocked batching.")
    redraw: bool = Field(False, description="Draw paper batching's negatives again each epoch.")
    percentile: float | None = Field(
        None, ge=0, le=100, description="The percentile at which a PU sampler cuts."
    )
    schedule: Literal["cosine", "constant"] = Field("cosine", description="Learning-rate decay.")
    standardise: bool = Field(True, description="Centre and scale the features on train.")
    user_pace: float = Field(
        1.0, gt=0, description="The users' learning rate, as a multiple of lr."
    )
    user_start: float = Field(0.0, description="Added to each user's initial embedding.")
    sparse_updates: bool = Field(True, description="Update only the users of each batch.")
    stages: tuple[int, ...] = Field((), exclude_if=lambda stages: not stages)
    """The dataset's `Features.stages`, where it has several. It is no flag."""


class Hardware(Section):
    """Where one training runs."""

    accelerator: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="A GPU where there is one, unless told."
    )
    devices: int = Field(1, ge=1, description="GPUs, or CPU processes, on each node.")
    nodes: int = Field(1, ge=1, description="Machines that share the training.")

    @property
    def processes(self) -> int:
        return self.devices * self.nodes
