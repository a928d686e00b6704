"""Figures of runs, searches and benchmarks."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from puelvis.evaluation.expected import KS, roc
from puelvis.io.files import atomic
from puelvis.reports.results import Arm, City

_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4e9c", "#000000"]
_GREY = "#8a8f98"
_METRICS = {"recall": "Recall@k", "ndcg": "NDCG@k"}


def panels(count: int, size: tuple[float, float] = (3.6, 2.9)) -> tuple[Figure, list[Axes]]:
    columns, rows = min(count, 3), -(-count // 3)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), dpi=110, layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(alpha=0.25)
        axis.set_axisbelow(True)
    return figure, axes


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The font may lack a letter of a city's name.
        figure.savefig(buffer, format="png")
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(_png(figure))


def data_uri(figure: Figure) -> str:
    return "data:image/png;base64," + base64.b64encode(_png(figure)).decode()


def _literal(text: object) -> str:
    """Keep Matplotlib from reading a name as mathematics."""
    return str(text).replace("$", r"\$")


def save_run_figures(
    folder: Path, title: str, metrics: Mapping[str, float], cases: pd.DataFrame, average: str
) -> None:
    figure, axes = panels(2)
    for axis, (name, label) in zip(axes, _METRICS.items(), strict=True):
        axis.plot(KS, [metrics[f"{name}_at_{k}"] for k in KS], marker="o", color=_COLOURS[0])
        axis.set(xlabel="k", ylabel=label, xticks=KS, ylim=(0, None))
    figure.suptitle(_literal(title))
    save_figure(figure, folder / "ranking.png")

    figure, (axis,) = panels(1, (4.8, 4.4))
    axis.plot(*roc(cases, average), color=_COLOURS[0], label=f"AUC {metrics['auc']:.3f}")
    axis.plot([0, 1], [0, 1], color=_GREY, linestyle="--", label="chance")
    axis.set(xlabel="false positive rate", ylabel="true positive rate")
    axis.set_title(_literal(title), fontsize=10)
    axis.legend(loc="lower right")
    save_figure(figure, folder / "roc.png")


def heat_map(
    title: str,
    space: Mapping[str, Sequence[Any]],
    cells: Sequence[tuple[Mapping[str, Any], float | None]],
    chance: float,
) -> Figure:
    """Draw the two longest axes of the space. A square holds the best over any others."""
    names = sorted(space, key=lambda name: -len(space[name]))[:2]
    ticks = [list(space[name]) for name in names] + [[""]] * (2 - len(names))
    values = np.full([len(along) for along in ticks], np.nan)
    for cell, value in cells:
        place = tuple(list(space[name]).index(cell[name]) for name in names)
        values[place] = np.fmax(values[place], np.nan if value is None else value)

    figure, (axis,) = panels(1, (6.4, 4.8))
    image = axis.imshow(values, cmap="viridis", aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        is_light = np.isnan(value) or value > np.nanmin(values) + 0.6 * (
            np.nanmax(values) - np.nanmin(values)
        )
        text = "-" if np.isnan(value) else f"{value:.4f}"
        weight = "bold" if value == np.nanmax(values) else "normal"
        axis.text(
            column,
            row,
            text,
            ha="center",
            va="center",
            color="k" if is_light else "w",
            weight=weight,
        )
    axis.set_yticks(range(len(ticks[0])), [str(tick) for tick in ticks[0]])
    axis.set_xticks(range(len(ticks[1])), [str(tick) for tick in ticks[1]])
    axis.set(ylabel=names[0], xlabel="".join(names[1:]), title=_literal(title))
    axis.grid(False)
    figure.colorbar(image, label=f"validation NDCG@10 (chance: {chance:.4f})")
    return figure


def _styles(cities: Sequence[City]) -> dict[Arm, dict[str, Any]]:
    """Give each method one look in every figure."""
    arms = dict.fromkeys(arm for city in cities for arm in city.results)
    styles: dict[Arm, dict[str, Any]] = {}
    for n, arm in enumerate(arm for arm in arms if arm.model != "random"):
        styles[arm] = {
            "color": _COLOURS[n % len(_COLOURS)],
            "marker": "os^D"[n // len(_COLOURS) % 4],
        }
    return {arm: styles.get(arm, {"color": _GREY, "linestyle": "--"}) for arm in arms}


def _legend(figure: Figure, axes: Sequence[Axes]) -> None:
    entries = {
        label: handle
        for axis in axes
        for handle, label in zip(*axis.get_legend_handles_labels(), strict=True)
    }
    columns = min(len(axes), 3) * 2 if len(axes) > 1 else 2
    figure.legend(
        entries.values(),
        entries.keys(),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=9,
    )


def _size(cities: Sequence[City]) -> tuple[float, float]:
    return (3.6, 2.9) if len(cities) > 3 else (3.6, 3.4) if len(cities) == 3 else (5.2, 3.9)


def curves(cities: Sequence[City], metric: str) -> Figure:
    figure, axes = panels(len(cities), _size(cities))
    styles = _styles(cities)
    for axis, city in zip(axes, cities, strict=True):
        for arm in city.results:
            axis.plot(KS, city.curve(arm, metric), label=_literal(arm), markersize=3, **styles[arm])
        axis.set(
            title=_literal(city.label),
            xlabel="k",
            ylabel=_METRICS[metric],
            xticks=KS,
            ylim=(0, None),
        )
    _legend(figure, axes)
    return figure


def deltas(cities: Sequence[City], metric: str) -> Figure:
    """Draw each sampler minus uniform negatives, per k."""
    styles = _styles(cities)
    cities = [city for city in cities if city.sampler_pairs()]
    figure, axes = panels(len(cities), _size(cities))
    for axis, city in zip(axes, cities, strict=True):
        pairs = city.sampler_pairs()
        width = 0.8 / len(pairs)
        for n, (arm, plain) in enumerate(pairs):
            gain = city.curve(arm, metric) - city.curve(plain, metric)
            places = np.array(KS) - 0.4 + width * (n + 0.5)
            axis.bar(places, gain, width, label=_literal(arm), color=styles[arm]["color"])
        axis.axhline(0, color="k", linewidth=0.8)
        axis.set(
            title=_literal(city.label),
            xlabel="k",
            ylabel=f"{_METRICS[metric]} minus uniform",
            xticks=KS,
        )
    _legend(figure, axes)
    return figure
