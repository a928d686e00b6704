"""Photos a second of `embed`, beside the bare encoder on batches that are already decoded."""

import argparse
import tempfile
import time
from pathlib import Path

import pandas as pd
from common import machine

from puelvis.embedding.embed import Embedding, embed
from puelvis.embedding.encoder import Encoder
from puelvis.embedding.options import Downloading
from puelvis.io.options import TableOptions


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("photos", type=Path, help="A folder of JPEG files.")
    options.add_argument("--encoder", default="resnet18.a1_in1k")
    options.add_argument("--count", type=int, default=1600)
    arguments = options.parse_args()
    files = sorted(arguments.photos.resolve().glob("*.jpg"))[: arguments.count]

    Encoder(arguments.encoder)  # Imports timm and downloads the weights, which neither side counts.
    start = time.perf_counter()
    encoder = Encoder(arguments.encoder)
    loading = time.perf_counter() - start
    batch = [encoder.prepare(file) for file in files[: Embedding.batch_size]]
    encoder.encode(batch)
    rounds, start = max(len(files) // len(batch), 1), time.perf_counter()
    for _ in range(rounds):
        encoder.encode(batch)
    bare = rounds * len(batch) / (time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame({"user": "u", "item": "i", "photo": files}).to_csv(
            f"{folder}/triads.csv", index=False
        )
        start = time.perf_counter()
        embed(Embedding(Path(folder), TableOptions(), Downloading(), arguments.encoder))
        whole = len(files) / (time.perf_counter() - start - loading)
    print(f"{machine()}; {arguments.encoder}; {len(files):,} photos")
    print(f"bare encoder {bare:.1f} a second, embed {whole:.1f} a second: {whole / bare:.0%}")


if __name__ == "__main__":
    main()
