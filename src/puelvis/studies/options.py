"""The settings of a search. The command line's flags are made from them."""

from typing import Literal

from pydantic import Field

from puelvis.core.config import Config


class Searching(Config):
    """How a search chooses its trials, and stops them."""

    trials: int = Field(25, ge=1, description="Distinct cells to try.")
    search: Literal["random", "tpe"] = Field(
        "random", description="Choose cells at random, or near the good ones with Optuna's TPE."
    )
    pruner: Literal["median", "halving", "hyperband"] | None = Field(
        None, description="Stop hopeless trials early, with this pruner of Optuna's."
    )
