"""Prints the tables of docs/pu.md, and draws its figures.

Usage: pu_figures.py RATED STUDY IMAGES
RATED is the folder that pu_premise.py and pu_ratings.py wrote, and STUDY that of pu_study.py.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from puelvis.evaluation import paired
from puelvis.evaluation.paired import JUDGED, TITLES, Estimate, Side
from puelvis.io.text_table import Table
from puelvis.report.figures import COLOURS, GREY, panels, save_figure
from puelvis.report.summaries import interval, number
from puelvis.sampling.diagnostics import history_band

LOOKS = {
    "the paper's rule": (COLOURS[1], "o"),
    "the rule on style": (COLOURS[4], "s"),
    "pu-calibrated": (GREY, "v"),
    "pu-density": (COLOURS[0], "D"),
    "oracle": (COLOURS[2], "^"),
}
PLACES = {"fast": "default encoder", "siglip": "SigLIP", "siglip-subject": "SigLIP's last stage"}
SHARES = [
    "rejected",
    "favourites_before",
    "favourites_after",
    "favourites_removed",
    "negatives_lost",
]
Series = dict[str, dict[str, Estimate]]
"""For each method, an estimate at each place along the axis."""


def method_name(method: str, dataset: str = "") -> str:
    if method.startswith("density"):
        return "pu-density"
    if method.endswith("space=style") or (method == "pu" and dataset.endswith("-fast")):
        return "the rule on style"
    return "the paper's rule" if method.partition(",")[0] == "pu" else method.partition("+")[0]


def dataset_name(name: str) -> str:
    photos, _, encoder = name.partition("-")
    return f"{photos}, {PLACES[encoder]}" if encoder in PLACES else name


def draw(panes: dict[str, Series], labels: tuple[str, str], path: Path) -> None:
    figure, axes = panels(len(panes), (9.6 / max(len(panes), 2), 3.3))
    for axis, (title, series) in zip(axes, panes.items(), strict=True):
        axis.sharey(axes[0])
        _draw_pane(axis, series)
        axis.set(title=title, xlabel=labels[0])
    axes[0].set_ylabel(labels[1])
    _legend(figure, axes)
    save_figure(figure, path)


def _draw_pane(axis: Axes, series: Series) -> None:
    names = [name for name in LOOKS if name in series]
    for n, name in enumerate(names):
        found, (colour, marker) = series[name], LOOKS[name]
        places = np.arange(len(found)) + 0.1 * (n - (len(names) - 1) / 2)
        mean, low, high = np.transpose([(e.mean, e.low, e.high) for e in found.values()])
        errors = [mean - low, high - mean]
        axis.errorbar(places, mean, errors, label=name, color=colour, marker=marker, ms=4, lw=1.2)
        axis.set_xticks(range(len(found)), list(found))
        axis.set_xlim(-0.5, len(found) - 0.5)
    axis.axhline(0, color="k", linewidth=0.8)


def _legend(figure: Figure, axes: list[Axes]) -> None:
    drawn = {bars.get_label(): bars for axis in axes for bars in axis.containers}
    figure.legend(drawn.values(), drawn, loc="outside lower center", ncols=4, frameon=False)


def premise(rated: Path, images: Path) -> None:
    panes: dict[str, Series] = {}
    rows = []
    for row in pd.read_csv(rated / "premise.csv").to_dict("records"):
        dataset, method = dataset_name(row["dataset"]), method_name(row["sampler"])
        found = Estimate(row["advantage"], row["low"], row["high"], np.nan)
        panes.setdefault(dataset, {}).setdefault(method, {})[str(row["uploads"])] = found
        rows.append([dataset, method, str(row["uploads"]), *(f"{row[n]:.1%}" for n in SHARES)])
    print(Table(["data", "sampler", "uploads", *SHARES], rows, 2).markdown())
    labels = ("simulated uploads", "favourites removed\nminus good negatives lost")
    draw(panes, labels, images / "pu-premise.png")


def runs_of(dataset: Path, stem: str) -> dict[str, tuple[list[pd.DataFrame], dict]]:
    """Return each method's tables, as many as every method has, and its first run's record."""
    paths = {arm: sorted(arm.glob(f"{stem}-*.parquet")) for arm in sorted(dataset.iterdir())}
    count = min(len(own) for own in paths.values() if own)
    return {
        method_name(arm.name, dataset.name): (
            [pd.read_parquet(path) for path in own[:count]],
            json.loads(own[0].with_suffix(".json").read_text()),
        )
        for arm, own in paths.items()
        if own
    }


def chosen(record: dict) -> str:
    return f"{record['lr']:g}, {record['dim']}, {record['epochs']}"


def over_people(parts: list[pd.Series]) -> Estimate:
    """The parts, each with its own photos and seed, stand where seeds usually do."""
    values = pd.concat(parts, axis="columns").dropna()
    return paired.estimates([values.to_numpy().T], pd.DataFrame({"user": values.index}))[0]


def ratings(rated: Path, images: Path) -> None:
    panes: dict[str, Series] = {}
    rows = []
    for dataset in sorted(path for path in rated.iterdir() if path.is_dir()):
        runs, name = runs_of(dataset, "part"), dataset_name(dataset.name)
        for method, (parts, record) in runs.items():
            gains = [
                own.assign(gain=own["agreement"] - plain["agreement"])
                for own, plain in zip(parts, runs["uniform"][0], strict=True)
            ]
            mean = over_people([part["agreement"] for part in parts]).mean
            gain = over_people([part["gain"] for part in gains])
            personal = over_people([part["agreement"] - part["wrong_person"] for part in parts])
            cells = [
                number(mean),
                interval(gain, "+.3f") * (method != "uniform"),
                interval(personal, "+.3f"),
            ]
            rows.append([name, method, chosen(record), *cells])
            panes.setdefault(name, {})[method] = {
                str(length): over_people([p["gain"][p["uploads"] == length] for p in gains])
                for length in np.unique(parts[0]["uploads"])
            }
    header = ["data", "negatives", "rate, dim, epochs", "agreement", "gain", "personal part"]
    print(Table(header, rows, 3).markdown())
    draw(panes, ("simulated uploads", "agreement minus uniform's"), images / "pu-ratings.png")


def authorship(study: Path, images: Path) -> None:
    panes: dict[str, Series] = {}
    rows = []
    for dataset in sorted(study.iterdir()):
        runs, name = runs_of(dataset, "seed"), dataset_name(dataset.name)
        cases = runs["uniform"][0][0]
        counted, bands = cases["counted"], history_band(cases["history"].to_numpy())
        print(name, counted.sum(), "cases of", cases["user"][counted].nunique(), "users")

        def side(method: str, among: pd.Series, runs: dict = runs) -> Side:
            return Side([run[among] for run in runs[method][0]])

        for method, (seeds, record) in runs.items():
            (found,) = paired.compare_pairs([(side(method, counted), side("uniform", counted))])
            cells = [str(len(seeds)), chosen(record), f"{record['rejected']:.0%}"]
            for measure, gain in found.items():
                cells.append(number(side(method, counted).values(measure).mean()))
                cells.append(
                    f"{interval(gain.estimate, '+.3f')} {gain.verdict}" * (method != "uniform")
                )
            rows.append([name, method, *cells])
            panes.setdefault(name, {})[method] = {
                band: paired.compare_pairs([(side(method, among), side("uniform", among))])[0][
                    "auc"
                ].estimate
                for band in bands.categories
                if cases["user"][among := counted & (bands == band)].nunique()
                >= paired.FEWEST_USERS
            }
            for band, gain in panes[name][method].items() if method != "uniform" else ():
                rejected = record.get(f"rejected_history_{band}", np.nan)
                print(
                    f"  {method}, {band} photos: {interval(gain, '+.3f')}, {rejected:.0%} rejected"
                )
    measures = [cell for measure in JUDGED for cell in (TITLES[measure], "gain")]
    header = ["data", "negatives", "seeds", "rate, dim, epochs", "rejected", *measures]
    print(Table(header, rows, 2).markdown())
    draw(panes, ("the user's training photos", "AUC minus uniform's"), images / "pu-history.png")


if __name__ == "__main__":
    rated, study, images = map(Path, sys.argv[1:])
    premise(rated, images)
    ratings(rated, images)
    authorship(study, images)
