"""Every setting, stated once. The command line's flags are made from these fields."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from puelvis.core.errors import InputError, unknown_name


class Section(BaseModel):
    """A frozen group of settings that knows which of them the user gave."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, with errors that speak of flags."""
        for name in values:
            if name not in cls.model_fields:
                raise unknown_name("setting", name, cls.model_fields)
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            flag = "--" + str(problem["loc"][0]).replace("_", "-")
            raise InputError(f"{flag} {problem['input']}: {problem['msg']}.") from error

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def but(self, **changes: Any) -> Self:
        return self.of(self.given() | changes)


class Reading(Section):
    """How to read a table whose headers or dates do not speak for themselves."""

    user_column: str | None = Field(None, description="Header of the users' column.")
    item_column: str | None = Field(None, description="Header of the items' column.")
    photo_column: str | None = Field(None, description="Header of the photos' column.")
    date_column: str | None = Field(None, description="Header of the dates' column.")
    date_order: Literal["dmy", "mdy"] | None = Field(None, description="How to read 01/02/2024.")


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


class Downloading(Section):
    """Limits on fetching photos that are URLs."""

    connections: int = Field(32, ge=1, le=512, description="Downloads at once.")
    per_host: int = Field(8, ge=1, description="Downloads at once from one host.")
    timeout: float = Field(30, gt=0, description="Seconds to connect, and for a photo to arrive.")
    retries: int = Field(3, ge=0, le=10, description="Further tries after a time-out, 429 or 5xx.")
    max_mb: float = Field(50, gt=0, description="The largest download.")
    cache_mb: float = Field(1024, ge=0, description="Size of the cache of downloads.")
