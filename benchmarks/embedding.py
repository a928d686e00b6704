"""Photos per CPU second of `puelvis embed` on one thread, beside two yardsticks.

They are `transformers` on the default encoder's checkpoint as published, in float32 (`make
.venv/timm`, and add that folder to PYTHONPATH), and `fast` in a checkout of an earlier release.
To hold a run to AVX2, see avx2_only.c.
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

from puelvis.encoders.names import SIGLIP2_IMAGE

STEPS = {"siglip2": 4, "accurate": 6, "siglip": 12, "transformers": 30}
"""The slower ones get a share of the photos, so that each runs about as long."""
# Each program prints the CPU seconds used when each dataset is done.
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
TRANSFORMERS = """
import pathlib, sys, time, torch, transformers
from PIL import Image
for name in ("nms", "qnms"):  # Lets a torchvision that was built for another torch be imported.
    torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
prepare = transformers.SiglipImageProcessorPil.from_pretrained(sys.argv[1])
model = transformers.SiglipVisionModel.from_pretrained(sys.argv[1], use_kernels=False).eval()
for folder in sys.argv[2:]:
    files = sorted(pathlib.Path(folder).glob("*.jpg"))
    for start in range(0, len(files), 8):
        with torch.inference_mode():
            model(**prepare(list(map(Image.open, files[start : start + 8])), return_tensors="pt"))
    print("seconds", time.process_time())
"""


def twelve_megapixels(files: list[Path], folder: Path) -> list[Path]:
    grain = np.random.default_rng(0).normal(0, 4, (3024, 4032, 1)).astype(np.int16)
    for file in files:
        pixels = np.asarray(Image.open(file).convert("RGB").resize((4032, 3024))) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / file.name, quality=92)
    return [folder / file.name for file in files]


def cpu_seconds(program: str, path: str, encoder: str, datasets: list[list[Path]]) -> np.ndarray:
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
        command = [sys.executable, "-c", program, encoder, *map(str, folders)]
        lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    return np.diff([0, *(float(line.split()[1]) for line in lines if line.startswith("seconds"))])


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("photos", type=Path, help="A folder of JPEG files.")
    options.add_argument("--release", type=Path, help="A checkout of 92b8854.")
    options.add_argument("--count", type=int, default=480, help="Photos in a round.")
    options.add_argument("--rounds", type=int, default=2, help="The encoders take turns.")
    options.add_argument("--encoders", nargs="+", default=["siglip2", "transformers", "fast"])
    options.add_argument("--large", action="store_true", help="Time 12-megapixel JPEGs.")
    arguments = options.parse_args()
    photos = sorted(arguments.photos.resolve().glob("*.jpg"))[: arguments.count]
    here = os.environ.get("PYTHONPATH", "")
    sides = {encoder: (TIMER, here, encoder) for encoder in arguments.encoders}
    if "transformers" in sides:
        sides["transformers"] = (TRANSFORMERS, here, SIGLIP2_IMAGE.repository)
    if arguments.release:
        sides["release's fast"] = (TIMER, str(arguments.release.absolute() / "src"), "fast")

    found = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.large:
            photos = twelve_megapixels(photos[:4], Path(scratch)) * (arguments.count // 16)
        for _ in range(arguments.rounds):
            for side, program in sides.items():
                timed = photos[:: STEPS.get(side, 1)]
                start, overhead, seconds = cpu_seconds(*program, [photos[:1], photos[:1], timed])
                found[side].append([(len(timed) - 1) / (seconds - overhead), start])
    # Other work on the machine can only slow a round, so each side has its best one.
    best = {side: max(rows) for side, rows in found.items()}
    table = pd.DataFrame(best, index=["photos a CPU second", "CPU s to start"])
    print(machine(), table.T.round(1), sep="\n")
    for ours, yardstick in (("siglip2", "transformers"), ("fast", "release's fast")):
        if ours in best and yardstick in best:
            print(f"{ours} / {yardstick}: {best[ours][0] / best[yardstick][0]:.2f}")


if __name__ == "__main__":
    main()
