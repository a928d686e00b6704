"""A report's folder, in which only our own files are ever replaced or removed."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from puelvis.compat.reports_0_1 import UNSIGNED
from puelvis.core.errors import InputError
from puelvis.io.files import atomic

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
    stale = {*_MARKS, *(name for name in plots if _is_ours(out, name))} - files.keys()
    for name, content in files.items():
        with atomic(out / name) as scratch:
            scratch.write_bytes(content)
    for name in stale:
        (out / name).unlink(missing_ok=True)


def _check(out: Path, names: Iterable[str]) -> None:
    for folder in (*out.parents, out, out / "figures"):
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Name another folder with --out.")
    if not os.access(next(f for f in (out, *out.parents) if f.exists()), os.W_OK):
        raise InputError(f"Cannot write to {out}. Name another folder with --out.")
    for name in names:
        if (out / name).exists() and not _is_ours(out, name):
            raise InputError(
                f"{out / name} is no part of a pu-elvis report, and would be overwritten. Move it, "
                "or name another folder with --out."
            )


def _is_ours(out: Path, name: str) -> bool:
    path, mark = out / name, _MARKS.get(name, _FIGURE)
    return path.is_file() and bool(re.search(mark.encode(), path.read_bytes()))
