"""The benchmark's figures: a panel for each city, as SVG for the page and as PDF for a paper."""

import base64
import io
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from puelvis.evaluation.expected import KS
from puelvis.evaluation.paired import JUDGED, TITLES, Estimate
from puelvis.report.analysis import Analysis, sampler_pairs
from puelvis.report.figures import COLOURS, GREY, METRICS, literal, panels, typeset
from puelvis.report.folder import PLOTTED, SIGNATURE
from puelvis.report.results import Method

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
    shares = {
        (c.name, _line_of(m, setting), c.mean(m, "rejected")) for c, m in runs if m.is_trained
    }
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
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False
    )

    svg, pdf = io.BytesIO(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The browser's fonts will set these letters.
        figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.set_layout_engine(None)
    typeset(figure)
    figure.savefig(pdf, format="pdf", metadata={"Creator": SIGNATURE, "CreationDate": None})
    encoded = base64.b64encode(svg.getvalue()).decode()
    return Chart(f"data:image/svg+xml;base64,{encoded}", pdf.getvalue())
