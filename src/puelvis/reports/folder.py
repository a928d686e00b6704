"""A report's folder, in which only our own files are ever replaced or removed."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from puelvis.core.errors import InputError
from puelvis.io.files import atomic

FIGURES = ("recall", "ndcg", "recall-gain", "ndcg-gain")
SIGNATURE = "Written by pu-elvis"

# By what each file is known as ours. The first release signed only the page.
_MARKS = {
    "index.html": "<title>pu-elvis benchmark",
    "results.csv": r"\Acity,synthetic,model,sampler,protocol,batching,split_seed,seed,metric,k,",
    "table.md": rf"\A\| city \| method \| cases \| seeds \||{SIGNATURE}",
    "table.tex": rf"\A.*\n\\hline\ncity & method & cases & seeds &|{SIGNATURE}",
    "paper.tex": SIGNATURE,
    **{f"figures/{name}.pdf": rf"/Creator \({SIGNATURE}" for name in FIGURES},
}


def check_folder(out: Path) -> None:
    """Refuse a folder in which a report would overwrite someone's file."""
    for folder in (*out.parents, out, out / "figures"):
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Name another folder with --out.")
    if not os.access(next(f for f in (out, *out.parents) if f.exists()), os.W_OK):
        raise InputError(f"Cannot write to {out}. Name another folder with --out.")
    for name, mark in _MARKS.items():
        path = out / name
        if path.exists() and not (path.is_file() and re.search(mark.encode(), path.read_bytes())):
            raise InputError(
                f"{path} is no part of a pu-elvis report, and would be overwritten. Move it, or "
                "name another folder with --out."
            )


def write_folder(out: Path, files: Mapping[str, bytes]) -> None:
    """Replace the report. A figure that only the old one had goes with it."""
    check_folder(out)
    for name in _MARKS:
        if name in files:
            with atomic(out / name) as scratch:
                scratch.write_bytes(files[name])
        else:
            (out / name).unlink(missing_ok=True)
