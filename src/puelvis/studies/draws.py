"""Has Optuna's samplers choose the cells of a search, one at a time."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import optuna
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from puelvis.studies.queue import WorkQueue, name_of_cell
from puelvis.studies.space import Cell, Space

_MAX_SHUFFLED = 10**7
_TPE_TRIES = 3
"""TPE's favourite is often a cell that is done. After so many of those, chance decides."""
_TRIES = 1000


class Plan:
    """The cells that a search wants. Call it under the queue's lock."""

    def __init__(
        self, queue: WorkQueue, space: Space, trials: int, seed: int, by: Literal["random", "tpe"]
    ) -> None:
        self._queue, self._space, self._seed, self._by = queue, space, seed, by
        self.count = int(min(trials, space.size))
        is_grid = by == "random" and not space.has_ranges and space.size <= _MAX_SHUFFLED
        self._grid = space.shuffled(seed, trials) if is_grid else None

    def __call__(self) -> list[Cell]:
        """Return the cells begun so far, by any worker, and the next one while more are due."""
        if self._grid:
            return self._grid
        begun = self._queue.latest()
        cells = [self._space.in_order(cell) for cell, _ in begun.values()][: self.count]
        return cells + (self._draw(begun) if len(cells) < self.count else [])

    def _draw(self, begun: Mapping[str, tuple[Cell, FrozenTrial]]) -> list[Cell]:
        """The seed follows from the number of cells, so a resumed search goes on where it was."""
        for attempt in range(_TRIES):
            seed = int(
                np.random.SeedSequence([self._seed, len(begun), attempt]).generate_state(1)[0]
            )
            learns = self._by == "tpe" and attempt < _TPE_TRIES
            sampler = TPESampler(seed=seed, constant_liar=True) if learns else RandomSampler(seed)
            # A study of its own, so that a repeat leaves nothing in the shared one.
            study = optuna.create_study(sampler=sampler, direction="maximize")
            if learns:
                study.add_trials([self._lesson(*pair) for pair in begun.values()])
            cell = self._space.cell(study.ask(self._space.distributions).params)
            if name_of_cell(cell) not in begun:
                return [cell]
        return []

    def _lesson(self, cell: Cell, trial: FrozenTrial) -> FrozenTrial:
        """TPE would overlook a failed cell, and come back to it. It keeps away from pruned ones."""
        return create_trial(
            state=TrialState.PRUNED if trial.state == TrialState.FAIL else trial.state,
            value=trial.value,
            params=self._space.params(cell),
            distributions=self._space.distributions,
            intermediate_values=trial.intermediate_values,
        )
