"""A run's figures, and what all figures share."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from puelvis.evaluation.expected import KS, roc
from puelvis.io.files import atomic
from puelvis.report.lettering import literal, typeset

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
