"""A report's folder, in which only our own files are ever replaced or removed."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from puelvis.compat.reports_0_1 import UNSIGNED
from puelvis.io.files import atomic, check_ours, check_writable, is_ours

FIGURES = ("recall", "ndcg", "recall-gain", "ndcg-gain")
PLOTTED = ("auc", "ndcg_at_10", "rejected")
"""What is drawn against each setting that is varied."""
SIGNATURE = "Written by pu-elvis"

_FIGURE = rf"/Creator \({SIGNATURE}"
# By what each file is known as ours.
_MARKS = {
    "index.html": "<title>pu-elvis benchmark",
    "results.csv": r"\Acity,synthetic,model,sampler,protocol,batching,split_seed,seed,metric,k,",
    **{name: f"{SIGNATURE}|{start}" for name, start in UNSIGNED.items()},
    "paper.tex": SIGNATURE,
    "study.toml": SIGNATURE,
    **{f"figures/{name}.pdf": _FIGURE for name in FIGURES},
}


def check_folder(out: Path, varied: Iterable[str] = ()) -> None:
    """Refuse a folder in which a report that varies these settings would overwrite a file."""
    plots = [f"figures/{measure}-by-{name}.pdf" for name in varied for measure in PLOTTED]
    _check(out, [*_MARKS, *plots])


def write_folder(out: Path, files: Mapping[str, bytes]) -> None:
    """Replace the report. A figure that only the old one had goes with it."""
    _check(out, [*_MARKS, *files])
    plots = (
        f"figures/{path.name}"
        for measure in PLOTTED
        for path in out.glob(f"figures/{measure}-by-*.pdf")
    )
    stale = {*_MARKS, *(name for name in plots if is_ours(out / name, _FIGURE))} - files.keys()
    for name, content in files.items():
        with atomic(out / name) as scratch:
            scratch.write_bytes(content)
    for name in stale:
        (out / name).unlink(missing_ok=True)


def _check(out: Path, names: Iterable[str]) -> None:
    for name in names:
        check_writable(out / name)
        check_ours(out / name, _MARKS.get(name, _FIGURE), "report")
