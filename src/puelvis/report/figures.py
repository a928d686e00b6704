"""The figures of a run, of a search and of a benchmark."""

import base64
import io
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import get_cachedir
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.text import Text

from puelvis.core.errors import log
from puelvis.evaluation.paired import JUDGED, TITLES, Estimate
from puelvis.evaluation.ranking import KS, roc
from puelvis.io.files import atomic
from puelvis.io.output import one_line
from puelvis.report.analysis import Analysis, sampler_pairs
from puelvis.report.results import PLOTTED, SIGNATURE, Method

_USUAL = "DejaVu Sans"
_BELOW: Any = "outside lower center"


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
    figure.legend(*axes[0].get_legend_handles_labels(), loc=_BELOW, ncols=3)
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


_LOOK = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "pu-elvis", "pdf.fonttype": 42}
_MARKERS = "os^DvP*Xh"
_LINES = ("-", "--", ":", "-.")
_MAX_TICKS = 7
_TICK_LETTERS = 24


class Chart(NamedTuple):
    data_uri: str
    pdf: bytes


def charts(analyses: Sequence[Analysis], note: str) -> Iterator[tuple[str, Chart]]:
    """Yield the paper's Figures 3 and 4 for each metric, under their names."""
    methods = dict.fromkeys(method for analysis in analyses for method in analysis.intervals)
    places = {method: n for n, method in enumerate(m for m in methods if m.model != "random")}
    paired = [analysis for analysis in analyses if sampler_pairs(analysis.intervals)]
    for metric, label in METRICS.items():
        yield metric, _chart(analyses, label, partial(_curves, metric, places), note)
        if paired:
            draw = partial(_gains, metric, places)
            yield f"{metric}-gain", _chart(paired, f"{label} minus uniform", draw, note)


def charts_against(
    setting: str, analyses: Sequence[Analysis], note: str
) -> Iterator[tuple[str, Chart]]:
    """Yield the figures along a varied setting. The rejected share has one if it moves."""
    runs = [(analysis.city, method) for analysis in analyses for method in analysis.intervals]
    values = [v for v in dict.fromkeys(m.value_of(setting) for _, m in runs) if v is not None]
    if len(values) < 2:
        return
    if _are_numbers(values):
        values.sort()
    lines = dict.fromkeys(_line_of(m, setting) for _, m in runs if m.model != "random")
    places = {line: n for n, line in enumerate(lines)}
    trained = [(city, method) for city, method in runs if method.is_trained]
    shares = {(city.name, _line_of(m, setting), city.mean(m, "rejected")) for city, m in trained}
    moves = len(shares) > len({share[:2] for share in shares})
    for measure in PLOTTED if moves else JUDGED:
        draw = partial(_against, setting, values, measure, places)
        label = TITLES.get(measure, "share of draws rejected")
        yield f"{measure}-by-{setting}", _chart(analyses, label, draw, note)


def style(place: int) -> dict[str, str]:
    """Give each of 72 methods a look of its own, which also tells them apart in grey."""
    lap, colour = divmod(place, len(COLOURS))
    marker, line = _MARKERS[place % len(_MARKERS)], _LINES[lap % len(_LINES)]
    return {"color": COLOURS[colour], "marker": marker, "linestyle": line}


def _curves(metric: str, places: dict[Method, int], axis: Axes, analysis: Analysis) -> None:
    for method in analysis.city.results:
        look: Any = style(places[method]) if method in places else {"color": GREY, "dashes": (3, 2)}
        mean, low, high = _columns(analysis.curve(metric, method))
        axis.plot(KS, mean, label=literal(method), markersize=3, linewidth=1.2, **look)
        axis.fill_between(KS, low, high, color=look["color"], alpha=0.15, linewidth=0)
    axis.update_datalim([(1, 0)])
    axis.set(xlabel="k", xticks=KS[1::2])


def _gains(metric: str, places: dict[Method, int], axis: Axes, analysis: Analysis) -> None:
    pairs = [pair for pair in sampler_pairs(analysis.city.results) if analysis.city.runs(*pair)]
    for n, pair in enumerate(pairs):
        mean, low, high = _columns(analysis.gain(metric, pair))
        along = np.array(KS) + 0.6 * ((n + 0.5) / len(pairs) - 0.5)
        look: Any = style(places[pair[0]]) | {"linestyle": "none", "markersize": 3, "lw": 0.9}
        axis.errorbar(along, mean, [mean - low, high - mean], label=literal(pair[0]), **look)
    axis.axhline(0, color="k", linewidth=0.8)
    axis.set(xlabel="k", xticks=KS[1::2])


def _columns(estimates: Sequence[Estimate]) -> np.ndarray:
    return np.transpose([(each.mean, each.low, each.high) for each in estimates])


def _are_numbers(values: list[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _line_of(method: Method, setting: str) -> Method:
    return method if method.value_of(setting) is None else method.without(setting)


def _against(
    setting: str,
    values: list[Any],
    measure: str,
    places: dict[Method, int],
    axis: Axes,
    analysis: Analysis,
) -> None:
    """Draw a line with intervals for each method, or a level where it lacks the setting.

    The values are evenly spaced, whatever their scale, so that their labels never overlap.
    """
    is_number = _are_numbers(values)
    along = {value: place for place, value in enumerate(values)}
    lines: dict[Method, list[tuple[float, ...]]] = defaultdict(list)
    for method, intervals in analysis.intervals.items():
        share = analysis.city.mean(method, "rejected")
        mean, low, high = astuple(intervals[measure])[:3] if measure in JUDGED else [share] * 3
        if (value := method.value_of(setting)) is not None:
            lines[method.without(setting)].append((along[value], mean, mean - low, high - mean))
        elif not np.isnan(mean):
            colour = style(places[method])["color"] if method in places else GREY
            axis.axhline(mean, label=literal(method), color=colour, dashes=(3, 2), linewidth=1)
    for line, points in lines.items():
        x, y, *errors = np.transpose(sorted(points))
        look: Any = style(places[line]) | ({} if is_number else {"linestyle": "none"})
        axis.errorbar(x, y, errors, label=literal(line), markersize=4, lw=1.2, capsize=2, **look)
    labelled = values[:: math.ceil(len(values) / _MAX_TICKS)] if is_number else values
    labels = [f"{value:g}" if is_number else literal(value) for value in labelled]
    is_crowded = len(labels) * max(map(len, labels)) > _TICK_LETTERS
    axis.set_xticks([along[value] for value in labelled], labels, rotation=45 * is_crowded)
    axis.set(xlabel=literal(setting), xlim=(-0.4, len(values) - 0.6))


def _is_named(drawn: Artist) -> bool:
    """Matplotlib's own test would drop a user's name that starts with an underscore."""
    return not str(drawn.get_label() or "_child").startswith(("_child", "_nolegend_"))


@matplotlib.rc_context(_LOOK)  # type: ignore[arg-type]
def _chart(
    analyses: Sequence[Analysis], label: str, draw: Callable[[Axes, Analysis], None], note: str
) -> Chart:
    # Two columns, at the width of a paper's text, can still be read on a phone.
    figure, axes = panels(len(analyses), (2.7, 2.1) if len(analyses) > 1 else (5.4, 3), columns=2)
    entries: dict[str, Any] = {}
    for axis, analysis in zip(axes, analyses, strict=True):
        if axis is not axes[0]:
            axis.sharey(axes[0])
        draw(axis, analysis)
        axis.set_title(literal(analysis.city.label))
        axis.locator_params("y", nbins=4)
        series: list[Any] = [*axis.containers, *axis.lines]
        entries |= {drawn.get_label(): drawn for drawn in series if _is_named(drawn)}
    for axis in axes[::2]:
        axis.set_ylabel(label)
    for axis in axes[1::2]:
        axis.tick_params(labelleft=False)
    if note:
        figure.suptitle(literal(note), fontsize=8, color=COLOURS[1], wrap=True)
    columns = max(66 // (max(map(len, entries), default=0) + 7), 1)
    figure.set_figheight(figure.get_figheight() + 0.2 * -(-len(entries) // columns))
    figure.legend(entries.values(), entries, loc=_BELOW, ncols=columns, frameon=False)

    svg, pdf = io.BytesIO(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The browser's fonts will set these letters.
        figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.set_layout_engine(None)
    typeset(figure)
    figure.savefig(pdf, format="pdf", metadata={"Creator": SIGNATURE, "CreationDate": None})
    encoded = base64.b64encode(svg.getvalue()).decode()
    return Chart(f"data:image/svg+xml;base64,{encoded}", pdf.getvalue())
