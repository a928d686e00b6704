"""Compares sizes and layers for our encoders, by an untrained scorer that never sees a test photo.

Each review of a user with several is held out in turn, and its photos are ranked among the item's
by their likeness to the user's other photos. Users count alike. Each stage is whitened by itself.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from safetensors.numpy import load_file

from puelvis import Dataset
from puelvis.core.settings import Protocol
from puelvis.data.split import make_split
from puelvis.encoders.names import DINOV2_SMALL, FAST, RESNET18, SIGLIP2_IMAGE, SIGLIP_IMAGE, STAGES
from puelvis.encoders.resnet import MEAN, SPREAD, Int8Resnet
from puelvis.encoders.siglip2 import CALIBRATION, ImageTower
from puelvis.encoders.torch_encoders import Dinov2, Siglip, fastest_type
from puelvis.io.images import open_image

Encode = Callable[[Image.Image], np.ndarray]
BILINEAR = Image.Resampling.BILINEAR
DEPTHS = [
    (),
    (1, 3, 6, 9),
    (1, 2, 4, 6),
    (2, 4, 6, 8),
    (1, 3, 5, 7),
    (3, 6, 9),
    (1, 3, 5, 7, 9, 11),
]
SIGLIP_DEPTHS = [(), (1, 3, 6), (1, 4, 8), (2, 5, 8), (3, 6, 9), (1, 3, 5, 7, 9)]


def resnet(side: int) -> Encode:
    network = Int8Resnet(RESNET18.load())
    return lambda photo: network(np.asarray(photo.resize((side, side), BILINEAR))[None])[0]


def dinov2(side: int) -> Encode:
    weights = {name: torch.from_numpy(array) for name, array in DINOV2_SMALL.load().items()}
    network = Dinov2(weights, side, range(1, 12))

    def encode(photo: Image.Image) -> np.ndarray:
        pixels = torch.from_numpy((np.asarray(photo.resize((side, side))) - MEAN) / SPREAD)
        return torch.cat(network(pixels.permute(2, 0, 1)[None]), 1)[0].numpy()

    return encode


def siglip(side: int) -> Encode:
    weights = {name: torch.from_numpy(array) for name, array in SIGLIP_IMAGE.load().items()}
    network = Siglip(weights, fastest_type(torch.device("cpu")), range(1, 12))

    def encode(photo: Image.Image) -> np.ndarray:
        pixels = torch.tensor(np.asarray(photo.resize((side, side)))) / 127.5 - 1
        return torch.cat(network(pixels.permute(2, 0, 1)[None]), 1)[0].numpy()

    return encode


def siglip2(side: int) -> Encode:
    network = ImageTower(SIGLIP2_IMAGE.load(), load_file(CALIBRATION), range(1, 12))
    return lambda photo: network(np.asarray(photo.resize((side, side)))[None])[0]


def whitened(stage: np.ndarray) -> np.ndarray:
    centred = stage - stage.mean(0)
    variances, axes = (part[..., -256:] for part in np.linalg.eigh(centred.T @ centred))
    white = centred @ (axes / np.sqrt(variances + 0.03 * variances.mean()))
    return white / np.linalg.norm(white, axis=1, keepdims=True)


def score(stages: list[np.ndarray], user: np.ndarray, item: np.ndarray) -> dict[str, float]:
    vectors, cases = np.concatenate(stages, 1) / len(stages) ** 0.5, []
    reviews = pd.DataFrame({"user": user, "item": item}).drop_duplicates()
    for subject, authors in reviews[reviews["user"].duplicated(keep=False)].groupby("item"):
        likeness = np.exp(20 * vectors @ vectors[item == subject].T)
        for author in authors["user"]:
            scores = likeness[(user == author) & (item != subject)].sum(0)
            is_own = user[item == subject] == author
            above = (scores[~is_own] > scores[is_own, None]).sum(1)
            gains = (above < 10) / np.log2(above + 2)
            cases.append((author, 1 - above.mean() / (~is_own).sum(), gains.mean()))
    by_user = pd.DataFrame(cases, columns=["user", "AUC", "NDCG@10"]).groupby("user").mean()
    return {**by_user.mean(), "its standard error": by_user["NDCG@10"].sem()}


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("dataset", type=Path, help="With photos, and resnet18.a1_in1k's vectors.")
    options.add_argument("--scratch", type=Path, default=Path("mlruns/scratch/encoders"))
    options.add_argument("--siglip", action="store_true", help="Takes 0.2 CPU seconds a photo.")
    arguments = options.parse_args()
    dataset = Dataset.load(arguments.dataset)
    photos = make_split(dataset, Protocol()).refit.train

    def vectors(network: Callable[[int], Encode], side: int) -> np.ndarray:
        path = arguments.scratch / f"{dataset.name}-{network.__name__}-{side}.npy"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            pictures = (open_image(dataset.folder / photo, 256) for photo in dataset.photo_ids)
            np.save(path, np.stack(list(map(network(side), pictures))))
        return np.load(path)[photos]

    candidates = {"resnet18.a1_in1k": [whitened(dataset.features[photos] ** 0.5)]}
    for side in (128, 160):
        stages = np.split(vectors(resnet, side) ** 0.5, np.cumsum(STAGES[FAST])[:-1], 1)
        candidates[f"ResNet-18, {side} px, five stages"] = list(map(whitened, stages))
    layers = list(map(whitened, np.split(vectors(dinov2, 154), 12, 1)))
    for depths in DEPTHS:
        candidates[f"DINOv2, 154 px, token and {depths}"] = [layers[d - 1] for d in (*depths, 12)]
    layers = list(map(whitened, np.split(vectors(siglip2, 144), 12, 1)))
    for depths in SIGLIP_DEPTHS:
        candidates[f"SigLIP 2, vector and {depths}"] = [layers[d - 1] for d in (*depths, 12)]
    if arguments.siglip:
        layers = list(map(whitened, np.split(vectors(siglip, 224), 12, 1)))
        for depths in SIGLIP_DEPTHS:
            candidates[f"SigLIP, vector and {depths}"] = [layers[d - 1] for d in (*depths, 12)]
    user, item = dataset.user[photos], dataset.item[photos]
    table = pd.DataFrame({name: score(stages, user, item) for name, stages in candidates.items()})
    print(table.T.round(3).to_string())


if __name__ == "__main__":
    main()
