"""What a search may try, and the order in which it draws its cells."""

import json
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from puelvis.core.errors import InputError, log, unknown_name
from puelvis.core.plugins import KINDS
from puelvis.core.settings import Settings
from puelvis.io.files import read_toml
from puelvis.training.resolve import applies, checked_value, plug_ins

Cell = Mapping[str, Any]
"""One value for each setting."""
Range = FloatDistribution | IntDistribution
_RANGE = "{low = 0.1, high = 5.0, log = true}"
_MAX_SHUFFLED = 10**7
_TPE_TRIES = 3
"""TPE's favourite is often a cell that is done. After so many of those, chance decides."""
_TRIES = 1000


@dataclass(frozen=True)
class Space:
    axes: Mapping[str, list[Any] | Range]

    @classmethod
    def of(cls, written: Mapping[str, Any], asked: Settings) -> Self:
        """Check each value against its setting. One that the user gave has that value alone."""
        axes: dict[str, list[Any] | Range] = {}
        for name, values in flatten(written):
            if name in ("model", "sampler", "seed", "stages") or name in axes:
                raise InputError(f"The space names {name!r} twice, or it cannot be searched.")
            typed = partial(_convert, asked, name)
            axis = _axis(name, values, typed)
            if name in asked.given():
                axes[name] = [typed(asked.given()[name])]
            elif applies(name, asked):
                axes[name] = axis
            else:
                log.warning(f"{name} is not searched, since this model and sampler do not use it.")
        if not axes:
            raise InputError(f"The model {asked.model} has no setting to search. Give a --space.")
        return cls(axes)

    @property
    def has_ranges(self) -> bool:
        return not all(isinstance(axis, list) for axis in self.axes.values())

    @property
    def size(self) -> float:
        """The number of cells, which a range without a step makes infinite."""
        return math.prod(map(_length, self.axes.values()))

    @property
    def first(self) -> Cell:
        return {n: axis[0] if isinstance(axis, list) else axis.low for n, axis in self.axes.items()}

    def shuffled(self, seed: int, count: int) -> list[Cell]:
        """Return distinct cells of a space of lists, in an order that the seed alone decides."""
        lists = {name: axis for name, axis in self.axes.items() if isinstance(axis, list)}
        order = np.random.default_rng(seed).permutation(int(self.size))[:count]
        places = np.transpose(np.unravel_index(order, [len(axis) for axis in lists.values()]))
        return [{n: lists[n][at] for n, at in zip(lists, row, strict=True)} for row in places]

    def holds(self, name: str, value: Any) -> bool:
        if isinstance(axis := self.axes.get(name, []), list):
            return value in axis
        if value is None or not axis.low <= value <= axis.high:
            return False
        return not axis.step or round((value - axis.low) / axis.step, 9).is_integer()

    def in_order(self, cell: Cell) -> Cell:
        """A stored cell has its settings in the order of the alphabet."""
        return {name: cell[name] for name in self.axes}

    def place(self, cell: Cell) -> list[float]:
        """Order cells as the space lists them."""
        return [a.index(cell[n]) if isinstance(a, list) else cell[n] for n, a in self.axes.items()]

    @property
    def distributions(self) -> dict[str, optuna.distributions.BaseDistribution]:
        return {
            name: CategoricalDistribution([*map(_choice, axis)]) if isinstance(axis, list) else axis
            for name, axis in self.axes.items()
        }

    def params(self, cell: Cell) -> dict[str, Any]:
        """Spell a cell as Optuna does."""
        return {name: _choice(value) for name, value in cell.items()}

    def cell(self, params: Mapping[str, Any]) -> Cell:
        """Return the cell that Optuna drew, without the rounding errors of a range's steps."""
        return {
            name: next(value for value in axis if _choice(value) == params[name])
            if isinstance(axis, list)
            else min(max(type(axis.low)(f"{params[name]:.12g}"), axis.low), axis.high)
            for name, axis in self.axes.items()
        }

    def as_json(self) -> dict[str, Any]:
        return {n: axis if isinstance(axis, list) else vars(axis) for n, axis in self.axes.items()}


class CellSampler:
    """Chooses the cells of a search, without repeats, so that a resumed one draws the same.

    The first cell has the `defaults`, wherever the space holds them, so that a short search cannot
    end with less than it began.
    """

    def __init__(
        self, space: Space, trials: int, seed: int, by: Literal["random", "tpe"], defaults: Cell
    ) -> None:
        self._space, self._seed, self._by = space, seed, by
        self._defaults = {name: v for name, v in defaults.items() if space.holds(name, v)}
        self.count = int(min(trials, space.size))
        is_grid = by == "random" and not space.has_ranges and space.size <= _MAX_SHUFFLED
        self._grid = space.shuffled(seed, trials) if is_grid else None

    def cells(self, begun: Sequence[FrozenTrial]) -> list[Cell]:
        """Return the cells begun so far, by any worker, and the next one while more are due."""
        cells = [self._space.in_order(cell_of(trial)) for trial in begun]
        if len(cells) >= self.count:
            return cells[: self.count]
        drawn = (cell for cell in self._grid or self._draw(begun) if cell not in cells)
        if not cells:
            return [{**next(drawn), **self._defaults}]
        return cells + list(islice(drawn, 1))

    def _draw(self, begun: Sequence[FrozenTrial]) -> Iterator[Cell]:
        for attempt in range(_TRIES):
            entropy = [self._seed, len(begun), attempt]
            seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
            learns = self._by == "tpe" and attempt < _TPE_TRIES
            sampler = TPESampler(seed=seed, constant_liar=True) if learns else RandomSampler(seed)
            # A study of its own, so that a repeat leaves nothing in the shared one.
            study = optuna.create_study(sampler=sampler, direction="maximize")
            if learns:
                study.add_trials([self._for_tpe(trial) for trial in begun])
            yield self._space.cell(study.ask(self._space.distributions).params)

    def _for_tpe(self, trial: FrozenTrial) -> FrozenTrial:
        """TPE would overlook a failed cell, and come back to it. It keeps away from pruned ones."""
        return create_trial(
            state=TrialState.PRUNED if trial.state == TrialState.FAIL else trial.state,
            value=trial.value,
            params=self._space.params(cell_of(trial)),
            distributions=self._space.distributions,
            intermediate_values=trial.intermediate_values,
        )


def cell_name(cell: Cell) -> str:
    return json.dumps(cell, sort_keys=True)


def cell_of(trial: optuna.Trial | FrozenTrial) -> Cell:
    """Return a trial's params as settings take them: Optuna's own cannot hold a list."""
    return json.loads(trial.user_attrs["cell"])


def read_space(path: Path, model: str) -> Mapping[str, Any]:
    """Return the model's table of a space file, or the whole file where it has no such tables."""
    tables = read_toml(path)
    for name in (model, model.rpartition(":")[2]):
        if isinstance(tables.get(name), dict) and tables[name]:
            return tables[name]
    if tables and all(name in KINDS or Settings.takes(name.replace("-", "_")) for name in tables):
        return tables
    raise InputError(f"{path} has no table [{model}] with lists or ranges of values.")


def describe(cell: Cell) -> str:
    shown = (float(f"{v:.4g}") if isinstance(v, float) else v for v in cell.values())
    return ", ".join(f"{name} {value}" for name, value in zip(cell, shown, strict=True))


def flatten(written: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    """TOML reads loss.margin, without quotes, as a table inside a table."""
    for name, values in written.items():
        if name in KINDS and isinstance(values, Mapping):
            yield from ((f"{name}.{own}".replace("-", "_"), v) for own, v in values.items())
        else:
            yield str(name).replace("-", "_"), values


def _convert(asked: Settings, name: str, value: object) -> Any:
    """Return a value as its setting takes it, and as JSON gives it back."""
    kind, _, own = name.partition(".")
    value = value.item() if isinstance(value, np.generic) else value
    if own and kind in KINDS and kind not in plug_ins(asked):
        raise InputError(f"The space has {name}, but the model {asked.model} has no {kind}.")
    return json.loads(json.dumps(checked_value(asked.but(**{name: value}), name)))


def _axis(name: str, values: object, typed: Callable[[Any], Any]) -> list[Any] | Range:
    if isinstance(values, Range):
        values = vars(values)
    if isinstance(values, Mapping):
        return _range(name, values, typed)
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    if not (distinct := {json.dumps(value): value for value in map(typed, values)}):
        raise InputError(f"The space of {name} is empty. Give a list, or a range: {_RANGE}.")
    return list(distinct.values())


def _range(name: str, written: Mapping[str, Any], typed: Callable[[Any], Any]) -> Range:
    for key in written.keys() - (keys := ("low", "high", "log", "step")):
        raise unknown_name(f"part of the range of {name}:", key, keys)
    if not written.keys() >= {"low", "high"}:
        raise InputError(f"The range of {name} lacks an end. It must be like {_RANGE}.")
    low, high = typed(written["low"]), typed(written["high"])
    is_log, step = written.get("log", False), written.get("step")
    kind = int if type(low) is type(high) is int else float
    if not ({type(low), type(high)} <= {int, float} and isinstance(is_log, bool)):
        raise InputError(f"A range is for numbers, and that of {name} must be like {_RANGE}.")
    if step is not None and not (type(step) in (int, float) and 0 < step < math.inf):
        raise InputError(f"The step of {name} must be a number above 0.")
    if kind is int and step and step % 1:
        raise InputError(f"{name} is a whole number, so its step cannot be {step}.")
    if low > high or (is_log and (low <= 0 or step not in (None, 1 if kind is int else None))):
        raise InputError(
            f"The range of {name} needs low <= high. With log = true, it needs low > 0 and no step."
        )
    with warnings.catch_warnings(action="ignore"):  # That `high` is lowered to the last step.
        if kind is int:
            typed(min(low + int(step or 1), high))  # A setting may take even numbers only.
            return IntDistribution(low, high, is_log, int(step or 1))
        return FloatDistribution(low, high, is_log, step)


def _length(axis: list[Any] | Range) -> float:
    if isinstance(axis, list):
        return len(axis)
    if axis.step:
        return round((axis.high - axis.low) / axis.step) + 1
    return math.inf if axis.low < axis.high else 1


def _choice(value: Any) -> Any:
    """Optuna's categories are plain values, which a tuple is not."""
    return json.dumps(value) if isinstance(value, list) else value
