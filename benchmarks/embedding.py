"""Photos per CPU second of `puelvis embed` on one thread, beside an earlier release.

The 12-megapixel JPEGs are the given photos scaled up, with grain that makes them a phone's 3 MB.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from common import machine
from PIL import Image

# It runs in either release, and prints the CPU seconds used when each dataset is done.
TIMER = """
import sys, time
from puelvis.cli.main import main
for folder in sys.argv[2:]:
    try:
        main(["embed", folder, "--encoder", sys.argv[1]])
    except SystemExit as ended:
        assert not ended.code
    print("seconds", time.process_time())
"""


def twelve_megapixels(files: list[Path], folder: Path) -> list[Path]:
    grain = np.random.default_rng(0).normal(0, 4, (3024, 4032, 1)).astype(np.int16)
    for file in files:
        pixels = np.asarray(Image.open(file).convert("RGB").resize((4032, 3024))) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / file.name, quality=92)
    return [folder / file.name for file in files]


def cpu_seconds(python: str, path: str, encoder: str, datasets: list[list[Path]]) -> np.ndarray:
    """Embed each list of files as a dataset, all in one process. Return what each one took."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(number)) for number in range(len(datasets))]
        for folder, files in zip(folders, datasets, strict=True):
            folder.mkdir()
            names = [f"{number}.jpg" for number in range(len(files))]
            for name, file in zip(names, files, strict=True):
                (folder / name).symlink_to(file)
            table = pd.DataFrame({"user": "u", "item": "i", "photo": names})
            table.to_csv(folder / "triads.csv", index=False)
        environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": path}
        command = [python, "-c", TIMER, encoder, *map(str, folders)]
        lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    return np.diff([0, *(float(line.split()[1]) for line in lines if line.startswith("seconds"))])


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("photos", type=Path, help="A folder of JPEG files.")
    options.add_argument("--release", type=Path, help="A checkout of 6f41e58, after `make photos`.")
    options.add_argument("--count", type=int, default=240, help="Photos in a round.")
    options.add_argument("--rounds", type=int, default=2, help="The encoders take turns.")
    options.add_argument("--encoders", nargs="+", default=["fast", "accurate", "siglip"])
    arguments = options.parse_args()
    small = sorted(arguments.photos.resolve().glob("*.jpg"))[: arguments.count]
    here = (sys.executable, os.environ.get("PYTHONPATH", ""))
    # The slower ones get a share of the photos, so that each runs about as long.
    steps = {"fast": 1, "accurate": 6, "siglip": 12}
    sides = {encoder: (*here, encoder, steps[encoder]) for encoder in arguments.encoders}
    if release := arguments.release:
        python = str(release.absolute() / ".venv-photos/bin/python")
        sides["release"] = (python, str(release.absolute() / "src"), "resnet18.a1_in1k", 2)

    found = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        large = twelve_megapixels(small[:4], Path(scratch)) * (arguments.count // 12)
        for _ in range(arguments.rounds):
            for side, (*program, step) in sides.items():
                sets = [small[:1], small[:1], small[::step], large[::step]]
                start, overhead, *seconds = cpu_seconds(*program, sets)
                rates = (np.array([*map(len, sets[2:])]) - 1) / (np.array(seconds) - overhead)
                found[side].append([*rates, start])
    columns = ["small photos", "12 megapixels", "CPU s to start"]
    table = pd.DataFrame({side: np.mean(rows, 0) for side, rows in found.items()}, index=columns)
    print(machine(), table.T.round(1), sep="\n")
    if release:
        print("fast / release:", (table["fast"] / table["release"])[:2].round(1).to_dict())


if __name__ == "__main__":
    main()
