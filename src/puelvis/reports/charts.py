"""The benchmark's figures: a panel for each city, as SVG for the page and as PDF for a paper."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from puelvis.evaluation.expected import KS
from puelvis.reports.figures import COLOURS, GREY, METRICS, panels
from puelvis.reports.folder import SIGNATURE
from puelvis.reports.lettering import literal, typeset
from puelvis.reports.pairs import sampler_pairs
from puelvis.reports.results import City, Method

_LOOK = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "pu-elvis", "pdf.fonttype": 42}
_MARKERS = "os^DvP*Xh"
_LINES = ("-", "--", ":", "-.")
_HATCHES = ("", "////", "....", "xxxx")


class Chart(NamedTuple):
    data_uri: str
    pdf: bytes


def charts(cities: Sequence[City]) -> Iterator[tuple[str, Chart]]:
    """Yield each figure that these cities allow, under its name."""
    methods = dict.fromkeys(method for city in cities for method in city.results)
    places = {method: n for n, method in enumerate(m for m in methods if m.model != "random")}
    paired = [city for city in cities if sampler_pairs(city.results)]
    for metric, label in METRICS.items():
        yield metric, _chart(cities, label, partial(_curves, metric, places))
        if paired:
            draw = partial(_gains, metric, places)
            yield f"{metric}-gain", _chart(paired, f"{label} minus uniform", draw)


def style(place: int) -> dict[str, str]:
    """Give each of 72 methods a look of its own, which also tells them apart in grey."""
    lap, colour = divmod(place, len(COLOURS))
    marker, line = _MARKERS[place % len(_MARKERS)], _LINES[lap % len(_LINES)]
    return {"color": COLOURS[colour], "marker": marker, "linestyle": line}


def _curves(metric: str, places: dict[Method, int], axis: Axes, city: City) -> None:
    for method in city.results:
        look: Any = style(places[method]) if method in places else {"color": GREY, "dashes": (3, 2)}
        curve = city.curve(method, metric)
        axis.plot(KS, curve, label=literal(method), markersize=3, linewidth=1.2, **look)
    axis.set_ylim(0, None)


def _gains(metric: str, places: dict[Method, int], axis: Axes, city: City) -> None:
    pairs = sampler_pairs(city.results)
    width = 0.8 / len(pairs)
    for n, (method, plain) in enumerate(pairs):
        axis.bar(
            np.array(KS) - 0.4 + width * (n + 0.5),
            city.curve(method, metric) - city.curve(plain, metric),
            width,
            label=literal(method),
            color=style(places[method])["color"],
            hatch=_HATCHES[places[method] // len(COLOURS) % len(_HATCHES)],
        )
    axis.axhline(0, color="k", linewidth=0.8)


@matplotlib.rc_context(_LOOK)  # type: ignore[arg-type]
def _chart(cities: Sequence[City], label: str, draw: Callable[[Axes, City], None]) -> Chart:
    # Two columns, at the width of a paper's text, can still be read on a phone.
    figure, axes = panels(len(cities), (2.7, 2.1) if len(cities) > 1 else (5.4, 3), columns=2)
    entries: dict[str, Any] = {}
    for axis, city in zip(axes, cities, strict=True):
        draw(axis, city)
        axis.set(title=literal(city.label), xlabel="k", ylabel=label, xticks=KS[1::2])
        axis.locator_params("y", nbins=4)
        series: list[Any] = axis.containers or list(axis.lines)
        entries |= {drawn.get_label(): drawn for drawn in series}
    columns = max(66 // (max(map(len, entries)) + 7), 1)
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
