"""Groups of settings, and those of a run: its protocol, its training and its hardware."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from puelvis.core.errors import InputError, log, unknown_name
from puelvis.core.plugins import KINDS, PlugIn, name_of, settings_of


class Config(BaseModel):
    """A frozen group of settings that knows which of them the user gave."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def takes(cls, name: str) -> bool:
        return name in cls.model_fields

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, with errors that speak of flags."""
        for name in values:
            if not cls.takes(name):
                raise unknown_name("setting", name, cls.model_fields)
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
                raise cause from None
            flag = "--" + str(problem["loc"][0]).replace("_", "-")
            raise InputError(f"{flag} {problem['input']}: {problem['msg']}.") from error

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def but(self, **changes: Any) -> Self:
        return self.of(self.given() | changes)


def sort_keywords(keywords: Mapping[str, Any], *configs: type[Config]) -> list[Any]:
    """Deal a function's keywords out to the configs that take them."""
    values = flatten_keywords(keywords)
    for name in values:
        if not any(config.takes(name) for config in configs):
            raise unknown_name("setting", name, (n for s in configs for n in s.model_fields))
    return [
        config.of({name: value for name, value in values.items() if config.takes(name)})
        for config in configs
    ]


def take_options(keywords: Mapping[str, Any], config: type[Config]) -> tuple[Any, dict[str, Any]]:
    """Return one config, and the other keywords that are not None."""
    rest = {name: value for name, value in keywords.items() if value is not None}
    return config.of({name: rest.pop(name) for name in [*rest] if config.takes(name)}), rest


def flatten_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Drop those that are None, and unpack `set`, which holds the names that have a dot.

    `set` is a mapping, or a list of texts as `--set` takes them.
    """
    given = {name: value for name, value in keywords.items() if value is not None}
    more = given.pop("set", {})
    more = more if isinstance(more, Mapping) else dict(map(_assignment, more))
    return {name: value for name, value in more.items() if value is not None} | given


def as_list(given: Any) -> list[Any]:
    """Accept one value, or None, where a keyword takes several."""
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        return [] if given is None else [given]
    return list(given)


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text}: write NAME=VALUE, such as loss.prior=0.2.")
    return name.strip().replace("-", "_"), value.strip()


class Protocol(Config):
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

    def counts(self, user_photos: Any, candidates: Any) -> Any:
        """Mark the cases that pass the filters, given an array of each."""
        return (user_photos >= self.min_user_photos) & (candidates >= self.min_candidates)

    @property
    def is_papers(self) -> bool:
        """Whether it holds out what the paper does: one review per known user, at random."""
        return self.name == Protocol().name


class Settings(Config):
    """How a model is to be trained. `training.resolve` fills in what the user leaves out.

    A plug-in's own settings stand beside the fields, under names such as "loss.margin". A field's
    default is what runs used before the field existed, and never changes.
    """

    model_config = ConfigDict(extra="allow")

    model: str = Field("taste", description="A model's name, or module:Class.")
    sampler: str = Field("uniform", description="A sampler's name, or module:Class.")
    loss: str | None = Field(None, description="A loss's name, or module:Class.")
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
    negatives: int = Field(
        20, ge=2, le=200, multiple_of=2, description="Negatives of a positive, half of its item."
    )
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
    precision: Literal["32-true", "bf16-mixed"] = Field(
        "32-true", description="bf16-mixed trains faster on hardware that has bfloat16."
    )
    stages: tuple[int, ...] = Field((), exclude_if=lambda stages: not stages)
    """The dataset's `Features.stages`, where it has several. It is no flag."""

    @property
    def is_mixed(self) -> bool:
        return self.precision == "bf16-mixed"

    @classmethod
    def takes(cls, name: str) -> bool:
        kind, _, own = name.partition(".")
        return kind in KINDS if own else name in cls.model_fields

    def own(self, kind: str) -> dict[str, Any]:
        """Return the settings of the model, the sampler or the loss, without their prefix."""
        named = ((name.partition("."), value) for name, value in (self.model_extra or {}).items())
        return {name: value for (prefix, _, name), value in named if prefix == kind}

    @model_validator(mode="before")
    @classmethod
    def _name_plug_ins(cls, values: dict[str, Any]) -> dict[str, Any]:
        """From Python a plug-in may come as a class, and a loss as an instance too."""
        values = dict(values)
        for kind in KINDS:
            if isinstance(given := values.get(kind), type):
                values[kind] = name_of(given)
            elif isinstance(given, PlugIn) and kind == "loss":
                values = {f"loss.{n}": v for n, v in settings_of(given).items()} | values
                values[kind] = name_of(type(given))
            elif isinstance(given, PlugIn):
                raise InputError(f"Pass the {kind}'s class, {type(given).__name__}, itself.")
        return values

    @model_validator(mode="after")
    def _refuse_unknown(self) -> Self:
        for name in self.model_extra or ():
            if name == "sampler.percentile":
                raise InputError("sampler.percentile: that setting is spelt percentile.")
            if not self.takes(name):
                raise unknown_name("setting", name, type(self).model_fields)
        return self


class Device(Config):
    """Where the work runs."""

    accelerator: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="A GPU where there is one, unless told."
    )

    def checked(self) -> "Hardware":
        """Refuse now a device that the machine lacks."""
        hardware = Hardware.of(self.given())
        device_for(hardware.accelerator, hardware.devices)
        return hardware


class Hardware(Device):
    """Where one training runs."""

    devices: int = Field(1, ge=1, description="GPUs, or CPU processes, on each node.")
    nodes: int = Field(1, ge=1, description="Machines that share the training.")

    @property
    def device(self) -> str:
        return device_for(self.accelerator, self.devices)

    @property
    def processes(self) -> int:
        return self.devices * self.nodes

    @property
    def is_follower(self) -> bool:
        """Whether this process only lends its device to a training that another one leads."""
        ranks = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_PROCID")
        return self.processes > 1 and any(os.environ.get(name, "0") != "0" for name in ranks)


def device_for(accelerator: str = "auto", devices: int = 1) -> str:
    """Return "cpu" or "cuda". With "auto", a GPU that this PyTorch cannot use is passed over."""
    import torch

    if accelerator == "cpu":
        return "cpu"
    if not torch.cuda.is_available():
        if accelerator == "cuda":
            raise InputError("--accelerator cuda: PyTorch finds no GPU on this machine.")
        return "cpu"
    major, minor = torch.cuda.get_device_capability()
    built_for = [int(n) for n in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if 10 * major + minor < min(built_for, default=0):
        problem = f"This PyTorch has no kernels for the GPU (sm_{major}{minor})"
        if accelerator == "cuda":
            raise InputError(f"{problem}. Install a build that has, or use --accelerator cpu.")
        log.warning(f"{problem}, so the CPU is used.")
        return "cpu"
    if devices > (found := torch.cuda.device_count()):
        raise InputError(
            f"--devices {devices}: this machine's GPUs number {found}. Lower it, or use "
            "--accelerator cpu."
        )
    return "cuda"
