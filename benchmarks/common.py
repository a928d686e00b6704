"""What the benchmarks share: synthetic cities, kept between runs, and the machine's name."""

import argparse
import os
import platform
from pathlib import Path

from puelvis.data.synthetic import synthesise


def parser(description: str | None) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=description)
    found.add_argument(
        "--scratch", type=Path, default=Path("mlruns/scratch"), help="Holds up to 15 GB."
    )
    found.add_argument(
        "--scale", type=float, default=1.0, help="Shrink the cities, for a quick try."
    )
    return found


def city(arguments: argparse.Namespace, like: str) -> Path:
    folder = arguments.scratch.resolve() / f"{like}-{arguments.scale:g}"
    if not folder.exists():
        synthesise(folder, like, arguments.scale)
    return folder


def machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), None)
    return f"{name or platform.processor()}, {os.cpu_count()} cores"
