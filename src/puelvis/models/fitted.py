"""A trained model as NumPy weights. It scores without torch, unless it is a plug-in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from puelvis.compat.runs_0_1 import TASTE_VALUES, original_values
from puelvis.core.arrays import BoolArray, FloatArray, as_numpy, take_rows
from puelvis.core.errors import InputError
from puelvis.core.plugins import is_ours
from puelvis.core.settings import Settings
from puelvis.geometry.whitening import mix_stages, whiten, whiten_stages
from puelvis.models import MODELS, formulas, model_class
from puelvis.models.formulas import ReadsUsers, TasteFormula, Users

if TYPE_CHECKING:
    from puelvis.models.base import Scorer

LOSS_PREFIX = "loss."
"""Marks the weights of a loss with learnt parameters, which are saved with the model's."""
_FEW_ROWS = 6
"""So many products with a vector cost less than one with a matrix, for which BLAS copies both."""
_FORMULAS = {
    MODELS["elvis"]: formulas.ElvisFormula,
    MODELS["mf-elvis"]: formulas.DotFormula,
    MODELS["brie"]: formulas.DotFormula,
    MODELS["taste"]: TasteFormula,
    MODELS["centroid"]: formulas.CentroidFormula,
    MODELS["random"]: formulas.RandomFormula,
}


@dataclass(frozen=True, eq=False)
class FittedScorer(ReadsUsers):
    """Does what a `Scorer` does, on NumPy arrays."""

    settings: Settings
    users: int
    features: int
    weights: Mapping[str, np.ndarray]
    """Under the names of the scorer's `state_dict`."""
    module: InitVar["Scorer | None"] = None
    """A plug-in that holds these weights already."""
    _formula: Any = field(init=False, repr=False)

    def __post_init__(self, module: "Scorer | None") -> None:
        kind = _FORMULAS.get(MODELS.get(self.settings.model, self.settings.model))
        if module is not None:
            formula: Any = _PlugIn(module)
        elif kind is None:
            self._complete_settings(original_values(model_class(self.settings.model)))
            formula = _PlugIn.load(self)
        else:
            self._complete_settings(TASTE_VALUES if kind is TasteFormula else {})
            formula = kind()
            vars(formula).update(_OPTIONAL | _layers(self.weights))
            formula.settings, formula.training, formula.ops = self.settings, False, _NumpyOps
        vars(self).update(_formula=formula, reads=formula.reads)

    def _complete_settings(self, values: Mapping[str, Any]) -> None:
        object.__setattr__(self, "settings", Settings.of({**values, **self.settings.given()}))

    @classmethod
    def of(cls, scorer: "Scorer", weights: Mapping[str, Any] | None = None) -> Self:
        """Take over a torch scorer, with its own `weights` unless others are given."""
        weights = {n: as_numpy(tensor) for n, tensor in (weights or scorer.state_dict()).items()}
        plug_in = None if is_ours(type(scorer)) else scorer.cpu().eval()
        return cls(scorer.settings, *scorer.built_for, weights, plug_in)

    @property
    def user_tables(self) -> list[str]:
        """The names of the weights that have a row for each user."""
        if isinstance(self._formula, _PlugIn):
            return [f"{name}.weight" for name in self._formula.module.user_tables(self.users)]
        return ["users.weight"] if self.reads_id else []

    def encode(self, vectors: FloatArray) -> FloatArray:
        """Map float32 (photos, features) to (photos, width)."""
        return self._formula.encode(vectors)

    def score(self, users: Users, candidates: FloatArray, mask: BoolArray) -> FloatArray:
        """Map encoded (batch, candidates, width) to (batch, candidates)."""
        return self._formula.score(users, candidates, mask)

    def prepare_list(self, photos: FloatArray) -> Any:
        """Do the work on one item's encoded photos that is the same for every user."""
        if not isinstance(self._formula, TasteFormula):
            return None
        mean, products = self._formula.item_terms(photos[None], np.ones((1, len(photos)), bool))
        return mean[0], products[0].T

    def score_lists(
        self,
        index: int,
        history: FloatArray,
        item_means: FloatArray,
        lists: Sequence[FloatArray],
        prepared: Sequence[Any] | None = None,
    ) -> FloatArray:
        """Score several items' encoded photos for one user, and return the scores back to back.

        The user is one row of `Users`, without padding. This is the quick way to a page. A caller
        who keeps what `prepare_list` gives for each list spares two passes over its photos.
        """
        is_real = np.ones((1, len(history)), bool)
        user = Users(np.array([index]), history[None], is_real, item_means[None])
        if isinstance(self._formula, TasteFormula):
            ragged = _Ragged(lists)
            means, dots = zip(*prepared or map(self.prepare_list, lists), strict=True)
            products = np.zeros((*ragged.mask.shape, 2), np.float32)
            products.reshape(-1, 2)[np.flatnonzero(ragged.mask)] = np.concatenate(dots)
            terms = np.array(means), products.mT
            return self._formula.score(user, ragged, ragged.mask, terms)[ragged.mask]
        if not isinstance(self._formula, _PlugIn):  # These score each photo by itself.
            lists = [np.concatenate(lists)]
        batches = (photos.astype(np.float32, copy=False)[None] for photos in lists)
        scores = [self.score(user, batch, np.ones(batch.shape[:2], bool))[0] for batch in batches]
        return np.concatenate(scores)


class _NumpyOps:
    """The plain form of each operation in `kernels.py`."""

    @staticmethod
    def linear(values: FloatArray, weight: FloatArray) -> FloatArray:
        return values @ weight.T

    @staticmethod
    def standardised_linear(values: FloatArray, mean: Any, spread: Any, layer: Any) -> FloatArray:
        return layer((values - mean) / spread)

    @staticmethod
    def dots(candidates: FloatArray, weights: FloatArray) -> FloatArray:
        return (candidates @ weights[:, :, None])[:, :, 0]

    @staticmethod
    def relu(values: FloatArray) -> FloatArray:
        return np.maximum(values, 0, out=values)

    @staticmethod
    def gelu(values: FloatArray) -> FloatArray:
        """NumPy has no erf. This is Abramowitz and Stegun's 7.1.26, which is within 1.5e-7."""
        x = np.abs(values) / 2**0.5
        t, series = 1 / (1 + 0.3275911 * x), np.zeros_like(x)
        for factor in 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592:
            series = (series + factor) * t
        erf = np.copysign(1 - series * np.exp(-x * x), values)
        return values * (1 + erf) / 2

    @staticmethod
    def dropout(values: FloatArray, rate: float) -> FloatArray:
        return values

    @staticmethod
    def detach(values: FloatArray) -> FloatArray:
        return values


_OPTIONAL = {"stages": None, "learnt_focus": None, "damping": np.float32(1)}
"""What stands in for the weights that only some settings give a model."""
_FORWARD: dict[frozenset[str], Callable[[Any, Any], FloatArray]] = {
    frozenset({"weight"}): lambda embedding, rows: take_rows(embedding.weight, rows),
    frozenset({"weight", "bias"}): lambda linear, values: values @ linear.weight.T + linear.bias,
    frozenset({"mean", "matrix"}): whiten,
    frozenset({"whitenings", "takes_root"}): whiten_stages,
    frozenset({"stages", "mixing"}): mix_stages,
}


class _Layer(SimpleNamespace):
    """Stands in for a torch module, whose kind the names of its weights tell."""

    def __call__(self, values: Any) -> FloatArray:
        return _FORWARD[frozenset(vars(self))](self, values)


def _layers(weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Nest the dotted names of a `state_dict`, so that "hidden.bias" reads as an attribute."""
    children: dict[str, dict[str, np.ndarray]] = {}
    for name, weight in weights.items():
        child, _, rest = name.partition(".")
        children.setdefault(child, {})[rest] = weight

    def node(inner: dict[str, np.ndarray]) -> Any:
        if "" in inner:
            return inner[""]
        layers = _layers(inner)
        return [layers[str(n)] for n in range(len(layers))] if "0" in layers else _Layer(**layers)

    return {child: node(inner) for child, inner in children.items()}


class _Ragged:
    """Lists of photos that act as one padded (batch, candidates, width) in `left @ lists.mT`.

    Padding them would copy every candidate, which costs more than scoring it.
    """

    __array_ufunc__ = None  # NumPy then leaves the product to `__rmatmul__`.

    def __init__(self, lists: Sequence[FloatArray]) -> None:
        sizes = np.array([len(photos) for photos in lists])
        self._lists, self.mask = lists, np.arange(sizes.max()) < sizes[:, None]

    @property
    def mT(self) -> Self:
        return self

    def __rmatmul__(self, left: FloatArray) -> FloatArray:
        (rows,), (count, longest) = left, self.mask.shape
        products = np.zeros((count, len(rows), longest), np.float32)
        for photos, out in zip(self._lists, products, strict=True):
            if len(rows) <= _FEW_ROWS:
                np.matmul(photos, rows[:, :, None], out=out[:, : len(photos), None])
            else:
                np.matmul(rows, photos.T, out=out[:, : len(photos)])
        return products


class _PlugIn:
    """Runs a user's own torch scorer on NumPy arrays."""

    def __init__(self, module: "Scorer") -> None:
        self.module, self.reads = module, module.reads

    @classmethod
    def load(cls, fitted: FittedScorer) -> Self:
        import torch

        settings = fitted.settings
        with torch.random.fork_rng(devices=[]):
            module = model_class(settings.model)(fitted.users, fitted.features, settings)
        own = {n: w for n, w in fitted.weights.items() if not n.startswith(LOSS_PREFIX)}
        try:
            module.load_state_dict({name: torch.tensor(weight) for name, weight in own.items()})
        except RuntimeError as error:
            problem = f"The class {settings.model} no longer fits its saved weights: {error}"
            raise InputError(problem) from error
        return cls(module.eval())

    def encode(self, vectors: FloatArray) -> FloatArray:
        import torch

        with torch.no_grad():
            return self.module.encode(torch.tensor(vectors)).numpy()

    def score(self, users: Users, candidates: FloatArray, mask: BoolArray) -> FloatArray:
        import torch

        users = Users(*map(torch.tensor, vars(users).values()))
        with torch.no_grad():
            return self.module.score(users, torch.tensor(candidates), torch.tensor(mask)).numpy()
