"""Pick the customer photo that best explains a recommendation to each user."""

import re
from importlib import import_module
from inspect import getsource
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from puelvis.api.datasets import embed as embed
    from puelvis.api.datasets import import_ as import_
    from puelvis.api.datasets import info as info
    from puelvis.api.datasets import negatives as negatives
    from puelvis.api.datasets import synth as synth
    from puelvis.api.edit import avoid as avoid
    from puelvis.api.edit import forget_user as forget_user
    from puelvis.api.edit import pin as pin
    from puelvis.api.edit import promote as promote
    from puelvis.api.edit import remove_photo as remove_photo
    from puelvis.api.edit import topic as topic
    from puelvis.api.edit import update as update
    from puelvis.api.explain import explain as explain
    from puelvis.api.explain import serve as serve
    from puelvis.api.explain import why as why
    from puelvis.api.feedback import evaluate as evaluate
    from puelvis.api.feedback import learn as learn
    from puelvis.api.lightning import RankingModule as RankingModule
    from puelvis.api.pages import Covers as Covers
    from puelvis.api.pages import covers as covers
    from puelvis.api.pages import diff as diff
    from puelvis.api.pages import export as export
    from puelvis.api.pages import gallery as gallery
    from puelvis.api.studies import benchmark as benchmark
    from puelvis.api.studies import check_samplers as check_samplers
    from puelvis.api.studies import compare as compare
    from puelvis.api.studies import tune as tune
    from puelvis.api.studies import ui as ui
    from puelvis.api.training import train as train
    from puelvis.core.errors import InputError as InputError
    from puelvis.data.dataset import Dataset as Dataset
    from puelvis.models.base import Scorer as Scorer
    from puelvis.models.formulas import Users as Users
    from puelvis.models.losses import Loss as Loss
    from puelvis.report.report import Benchmark as Benchmark
    from puelvis.sampling.base import Sampler as Sampler
    from puelvis.sampling.pu import PU as PU
    from puelvis.site.explainer import Explainer as Explainer
    from puelvis.site.explainer import Pick as Pick
    from puelvis.site.pages.diff import Diff as Diff
    from puelvis.site.picks.stage import Signal as Signal
    from puelvis.studies.compare import Comparison as Comparison
    from puelvis.studies.findings import SearchResult as SearchResult
    from puelvis.training.datamodule import PhotoDataModule as PhotoDataModule
    from puelvis.training.job import Result as Result

# Each is imported on first use: most need torch, which the command line's help must not wait for.
_SOURCE = getsource(import_module(__name__))
MODULE_OF = {name: module for module, name in re.findall(r"from (\S+) import (\w+) as", _SOURCE)}
__all__ = sorted(MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in MODULE_OF:
        raise AttributeError(f"module 'puelvis' has no attribute {name!r}")
    return getattr(import_module(MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
