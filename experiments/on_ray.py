"""`embed` and `explain_many` on Ray Data, for more photos or pairs than one machine can take.

    python experiments/on_ray.py embed DATASET
    python experiments/on_ray.py explain MODEL pairs.parquet picks/

It joins the cluster that RAY_ADDRESS names, or starts one here. Every worker must see the folders.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import ray
import typer

import puelvis
from puelvis.data.features import write_features
from puelvis.data.quality import read_quality, write_quality
from puelvis.io.images import is_url

app = typer.Typer()
UP = "../../"
"""From a part's folder to the dataset's."""


def embed_part(part: dict[str, str], encoder: str) -> dict[str, int]:
    return {"unreadable": len(puelvis.embed(part["item"], encoder=encoder).unreadable)}


@app.command()
def embed(dataset: Path, encoder: str = "fast", parts: int = 64, workers: int = 2) -> None:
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

    work = ray.data.from_items(list(map(str, folders)), override_num_blocks=len(folders))
    pool = ray.data.TaskPoolStrategy(size=workers)
    results = work.map(embed_part, fn_args=[encoder], compute=pool).take_all()
    print(f"Unreadable: {sum(r['unreadable'] for r in results):,}. See parts/*/unreadable.csv.")

    done = [puelvis.Dataset.load(folder) for folder in folders]
    photos = [photo.removeprefix(UP) for part in done for photo in part.photo_ids]
    vectors = (chunk for part in done for chunk in part.features.chunks(np.arange(len(part))))
    like = done[0].features
    write_features(dataset, vectors, photos, like.width, done[0].encoder, like.stages)
    quality = pd.concat(map(read_quality, folders))
    write_quality(dataset, quality.rename(lambda photo: photo.removeprefix(UP)))


class Explaining:
    """One worker, which loads the model once."""

    def __init__(self, model: Path, k: int) -> None:
        self.explainer, self.k = puelvis.Explainer.load(model), k

    def __call__(self, pairs: pd.DataFrame) -> pd.DataFrame:
        return self.explainer.explain_many(pairs, self.k).reset_index(drop=True)


@app.command()
def explain(model: Path, pairs: Path, out: Path, k: int = 3, workers: int = 2) -> None:
    """Explain Parquet files of user and item, into a new folder of Parquet files."""
    ray.data.read_parquet(str(pairs.resolve()), num_cpus=0).map_batches(
        Explaining,
        fn_constructor_args=[model.resolve(), k],
        batch_size=10_000,
        batch_format="pandas",
        num_cpus=1,
        compute=ray.data.ActorPoolStrategy(size=workers),
    ).write_parquet(str(out.resolve()), mode="error", ray_remote_args={"num_cpus": 0})


if __name__ == "__main__":
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init(include_dashboard=False)
    app()
