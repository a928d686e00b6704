"""How many ordinary photos get a flaw, and how much of the junk made from them does."""

import argparse
import sys
from pathlib import Path

import numpy as np

from puelvis.encoders.pixels import SIDE, inspect
from puelvis.io.images import open_image

sys.path.append(str(Path(__file__).parents[2] / "tests"))
import junk

rng = np.random.default_rng(7)
KINDS = {
    **{f"blur of {r} px": lambda p, r=r: junk.blurred(p, r) for r in (1, 1.5, 2, 4, 10)},
    **{f"shake of {r} px": lambda p, r=r: junk.shaken(p, r, rng) for r in (7, 11, 21)},
    **{f"{s:.0%} of the light": lambda p, s=s: junk.darkened(p, s) for s in (0.1, 0.2, 0.3)},
    "washed out": lambda p: junk.washed_out(p, 0.2),
    "64 px": lambda p: junk.scaled(p, 64),
    "64 px, scaled up": lambda p: junk.scaled(junk.scaled(p, 64), 600),
    "card": lambda p: junk.card(rng),
    "screenshot": lambda p: junk.screenshot(rng),
    "screenshot around a photo": lambda p: junk.screenshot(rng, p),
}


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("photos", type=Path, help="A folder of ordinary JPEG files.")
    # The thresholds were chosen on the first 1,500 of snacks.
    files = sorted(options.parse_args().photos.glob("*.jpg"))[1500:]
    flagged = sum(bool(inspect(open_image(file, SIDE)).flaw) for file in files)
    print(f"ordinary: {flagged} of {len(files):,}")
    for kind, spoil in KINDS.items():
        photos = (spoil(open_image(file)) for file in rng.choice(files, 50))
        flaws = [inspect(junk.resaved(photo, int(rng.integers(60, 95)))).flaw for photo in photos]
        print(f"{kind}: {np.mean(list(map(bool, flaws))):.0%}")


if __name__ == "__main__":
    main()
