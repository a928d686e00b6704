"""`embed` and `explain_many` on Ray Data, for more photos or pairs than one machine can take.

    python experiments/on_ray.py embed DATASET
    python experiments/on_ray.py explain MODEL pairs.parquet picks/

It joins the cluster that RAY_ADDRESS names, or starts one here. Every worker must see the folders.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import ray
import typer

import puelvis
from puelvis.data.features import write_features
from puelvis.data.quality import read_quality, write_quality
from puelvis.encoders.names import DEFAULT
from puelvis.io.images import is_url

app = typer.Typer()
UP = "../../"
"""From a part's folder to the dataset's."""


def join_cluster() -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init(include_dashboard=False, ignore_reinit_error=True)


def embed_part(part: dict[str, str], encoder: str) -> dict[str, int]:
    return {"unreadable": len(puelvis.embed(part["item"], encoder=encoder).unreadable)}


@app.command()
def embed(dataset: Path, encoder: str = DEFAULT, parts: int = 64) -> None:
    """Embed triads.csv in parts, each a dataset that a second run resumes, and join them."""
    if (dataset / "features.npy").exists():
        raise typer.BadParameter(f"{dataset} has vectors. `puelvis embed` adds to them.")
    table = pd.read_csv(dataset / "triads.csv", dtype=str, keep_default_na=False)
    table["photo"] = [p if is_url(p) or Path(p).is_absolute() else UP + p for p in table["photo"]]
    folders = []
    for number, rows in table.groupby(pd.util.hash_array(table["photo"].to_numpy()) % parts):
        folders.append(dataset.resolve() / "parts" / str(number))
        folders[-1].mkdir(parents=True, exist_ok=True)
        rows.to_csv(folders[-1] / "triads.csv", index=False)

    join_cluster()
    work = ray.data.from_items(list(map(str, folders)), override_num_blocks=len(folders))
    results = work.map(embed_part, fn_args=[encoder]).take_all()
    print(f"Unreadable: {sum(r['unreadable'] for r in results):,}. See parts/*/unreadable.csv.")

    done = [puelvis.Dataset.load(folder) for folder in folders]
    photos = [photo.removeprefix(UP) for part in done for photo in part.photo_ids]
    vectors = (chunk for part in done for chunk in part.features.chunks(np.arange(len(part))))
    like = done[0].features
    write_features(dataset, vectors, photos, like.width, done[0].encoder, like.stages)
    quality = pd.concat(map(read_quality, folders))
    write_quality(dataset, quality.rename(lambda photo: photo.removeprefix(UP)))


def explain_block(pairs: pd.DataFrame, model: Path, k: int) -> Iterator[pd.DataFrame]:
    explainer = puelvis.Explainer.load(model)
    for start in range(0, len(pairs), 100_000):
        yield explainer.explain_many(pairs[start : start + 100_000], k).reset_index(drop=True)


@app.command()
def explain(model: Path, pairs: Path, out: Path, k: int = 3) -> None:
    """Explain Parquet files of user and item, into a new folder of Parquet files."""
    join_cluster()
    ray.data.read_parquet(str(pairs.resolve())).map_batches(
        explain_block, fn_args=[model.resolve(), k], batch_size=None, batch_format="pandas"
    ).write_parquet(str(out.resolve()), mode="error")


if __name__ == "__main__":
    app()
