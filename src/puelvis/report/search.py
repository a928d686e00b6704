"""The figure of a search."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from puelvis.report.figures import panels
from puelvis.report.lettering import literal

Cells = Sequence[tuple[Mapping[str, Any], float | None]]
"""Best first. A pruned cell has no value."""


def search_figure(title: str, space: Mapping[str, Any], cells: Cells, chance: float) -> Figure:
    """`space` holds each setting's list of values, or its range as a dictionary."""
    has_ranges = any(isinstance(axis, Mapping) for axis in space.values())
    figure = (_slices if has_ranges else _heat_map)(space, cells, chance)
    figure.suptitle(literal(title))
    return figure


def _slices(space: Mapping[str, Any], cells: Cells, chance: float) -> Figure:
    """Draw every finished trial against each setting that varies."""
    names = [name for name, axis in space.items() if len(axis) > 1]
    finished = [(cell, value) for cell, value in cells if value is not None]
    figure, axes = panels(len(names), (4.2, 3.4))
    for axis, name in zip(axes, names, strict=True):
        listed = space[name]
        along = [cell[name] for cell, _ in finished]
        if isinstance(listed, list):
            along, ticks = [*map(listed.index, along)], np.arange(len(listed), dtype=float)
            labels = [*map(literal, listed)]
        else:
            ends = listed["low"], listed["high"]
            ticks = np.geomspace(*ends, 3) if listed["log"] else np.linspace(*ends, 3)
            labels = [f"{tick:.4g}" for tick in ticks]
            axis.set_xscale("log" if listed["log"] else "linear")
        axis.scatter(along, [value for _, value in finished], alpha=0.7, label="trial")
        axis.scatter(along[0], finished[0][1], marker="*", s=200, label="best")
        axis.update_datalim([(tick, chance) for tick in ticks])
        axis.set_xticks(ticks, labels)
        axis.minorticks_off()
        axis.axhline(chance, color="grey", linestyle="--", label="chance")
        axis.set(xlabel=name, ylabel="validation NDCG@10")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _heat_map(space: Mapping[str, list[Any]], cells: Cells, chance: float) -> Figure:
    """Draw the two longest axes of the space. A square holds the best over any others."""
    names = sorted(space, key=lambda name: -len(space[name]))[:2]
    ticks = [space[name] for name in names] + [[""]] * (2 - len(names))
    values = np.full([len(along) for along in ticks], np.nan)
    for cell, value in cells:
        place = tuple(space[name].index(cell[name]) for name in names)
        values[place] = np.fmax(values[place], np.nan if value is None else value)

    figure, (axis,) = panels(1, (6.4, 4.8))
    image = axis.imshow(values, cmap="viridis", aspect="auto")
    low, high = np.nanmin(values), np.nanmax(values)
    for (row, column), value in np.ndenumerate(values):
        colour = "w" if value <= low + 0.6 * (high - low) else "k"
        text = "-" if np.isnan(value) else f"{value:.4f}"
        weight = "bold" if value == high else "normal"
        axis.text(column, row, text, ha="center", va="center", color=colour, weight=weight)
    axis.set_yticks(range(len(ticks[0])), map(literal, ticks[0]))
    axis.set_xticks(range(len(ticks[1])), map(literal, ticks[1]))
    axis.set(ylabel=names[0], xlabel="".join(names[1:]))
    axis.grid(False)
    figure.colorbar(image, label=f"validation NDCG@10 (chance: {chance:.4f})")
    return figure
