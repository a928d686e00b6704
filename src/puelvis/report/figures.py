"""The figures of a run and of a search, and what all figures share."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import get_cachedir
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.text import Text

from puelvis.core.errors import log
from puelvis.evaluation.expected import KS, roc
from puelvis.io.files import atomic
from puelvis.io.text_table import one_line

_USUAL = "DejaVu Sans"


def literal(text: object) -> str:
    """Keep Matplotlib from reading a name as mathematics."""
    return one_line(str(text)).replace("$", r"\$")


def typeset(figure: Figure) -> None:
    """Give each text a font that has its letters, or else spell them out: never empty boxes."""
    for text in figure.findobj(Text):
        words = text.get_text()
        if words.isascii() or not (lacking := _lacking(findfont(_USUAL), words)):
            continue
        if family := _font_with(lacking):
            text.set_fontfamily([_USUAL, family])
        else:
            text.set_text(words.translate({ord(letter): ascii(letter)[1:-1] for letter in lacking}))


@cache
def _font_with(letters: str) -> str | None:
    for font in fontManager.ttflist:
        # Matplotlib's last resort has a box for every letter.
        if not font.name.startswith("Last Resort") and not _lacking(font.fname, letters):
            return font.name
    log.warning(
        f"No font here can draw {letters!r} in a PDF or PNG. Install one, such as Noto, and "
        f"delete Matplotlib's list of fonts in {get_cachedir()}."
    )
    return None


def _lacking(font: str, text: str) -> str:
    letters = get_font(font).get_charmap()
    return "".join(letter for letter in text if ord(letter) not in letters and letter != "\n")


COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4e9c", "#000000"]
GREY = "#8a8f98"
METRICS = {"recall": "Recall@k", "ndcg": "NDCG@k"}


def panels(
    count: int, size: tuple[float, float] = (3.6, 2.9), columns: int = 3
) -> tuple[Figure, list[Axes]]:
    columns, rows = min(count, columns), -(-count // columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), dpi=110, layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(alpha=0.25)
        axis.set_axisbelow(True)
    return figure, axes


def save_figure(figure: Figure, path: Path) -> None:
    """Write the format that the name ends in."""
    typeset(figure)
    with atomic(path) as scratch:
        figure.savefig(scratch)


def save_run_figures(
    folder: Path, title: str, metrics: Mapping[str, float], cases: pd.DataFrame, average: str
) -> None:
    """Draw a run's curves. Every run pays for them, so they have fixed margins and few ticks."""

    def save(figure: Figure, name: str, left: float) -> None:
        figure.set_layout_engine(None)
        figure.subplots_adjust(left, bottom=0.16, right=0.97, top=0.87, wspace=0.35)
        figure.suptitle(literal(title), fontsize=9, wrap=len(title) > 50)
        save_figure(figure, folder / name)

    figure, axes = panels(2)
    for axis, (name, label) in zip(axes, METRICS.items(), strict=True):
        axis.plot(KS, [metrics[f"{name}_at_{k}"] for k in KS], marker="o", color=COLOURS[0])
        axis.set(xlabel="k", ylabel=label, xticks=(1, 5, 10), ylim=(0, None))
        axis.locator_params("y", nbins=3)
    save(figure, "ranking.png", 0.11)

    figure, (axis,) = panels(1, (4.4, 4.2))
    axis.plot(*roc(cases, average), color=COLOURS[0])
    axis.plot([0, 1], [0, 1], color=GREY, linestyle="--")
    axis.text(0.98, 0.04, f"AUC {metrics['auc']:.3f}", ha="right")
    axis.set(xlabel="false positive rate", ylabel="true positive rate")
    axis.set(xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
    save(figure, "roc.png", 0.16)


Cells = Sequence[tuple[Mapping[str, Any], float | None]]
"""Best first. A pruned cell has no value."""


def search_figure(
    title: str, label: str, space: Mapping[str, Any], cells: Cells, chance: float
) -> Figure:
    """`space` holds each setting's list of values, or its range as a dictionary."""
    has_ranges = any(isinstance(axis, Mapping) for axis in space.values())
    figure = (_slices if has_ranges else _heat_map)(label, space, cells, chance)
    figure.suptitle(literal(title))
    return figure


def _slices(label: str, space: Mapping[str, Any], cells: Cells, chance: float) -> Figure:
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
        axis.set(xlabel=name, ylabel=label)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _heat_map(label: str, space: Mapping[str, list[Any]], cells: Cells, chance: float) -> Figure:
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
    figure.colorbar(image, label=f"{label} (chance: {chance:.4f})")
    return figure
