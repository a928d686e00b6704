"""Fits the heads that ship as encoders/heads.safetensors, on the openly licensed snacks photos.

    python experiments/figures/fit_heads.py LABELS.csv SNACKS_SIGLIP SNACKS_FAST [MORE ...]

Each dataset is snacks, or some of its users, as `puelvis embed` leaves it under one encoder. The
first run lists the photos to label in LABELS.csv, and `label_people.py` model-labels them. A tenth
of the users is kept out of every fit, and gives the figures that are printed.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import save_file
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import roc_auc_score

from puelvis import Dataset
from puelvis.core.arrays import hash_order
from puelvis.encoders.attributes import HEADS, Heads, head_inputs, pixel_inputs
from puelvis.encoders.words import encode_words

APPEAL = [
    ("a good photo", "a bad photo"),
    ("a beautiful photo", "an ugly photo"),
    ("a professional photo", "an amateur snapshot"),
    ("a photo of delicious, appetizing food", "a photo of disgusting, unappetizing food"),
    ("a well lit photo", "a dark, poorly lit photo"),
]
APPEAL_WEIGHTS = np.array([2, 2, 1, 2, 1])
PEOPLE = [
    *("a photo of a person", "a photo of a man", "a photo of a woman", "a portrait of a child"),
    *("a photo of people eating", "a selfie", "a group of friends"),
]
OTHERS = [
    *("a photo of food", "a close-up of a snack", "a still life", "food on a table"),
    *("a photo of an animal", "a photo of a pet", "a photo of a landscape", "a photo of plants"),
    *("a photo of an empty room", "a photo of a building", "a photo of an object"),
    "a photo of a vehicle",
]
"""Against food alone, any landscape or room would be half a person."""
SHARPNESS = 100
"""About SigLIP's own scale, from cosines to logits."""
PIXEL_WEIGHTS = np.array([1, 0.5, 1])
"""Of colourfulness, detail and contrast."""
BESIDE_PROMPTS, BESIDE_A_HEAD = 0.35, 0.7
"""The weight of colour, against 1 for the content. A head knows less than the prompts do."""
MAINLY = 0.25
"""The least share of a picture that a person's box covers."""
HELD_OUT_USERS, SUSPECTS, LABELLED = 331, 0.25, 100


def prompted(dataset: Dataset, prompts: Sequence[str]) -> np.ndarray:
    """Return (width, prompts): the words' vectors in the last stage, and zeros elsewhere."""
    weights = np.zeros((dataset.features.width, len(prompts)))
    weights[dataset.features.content] = encode_words(dataset.encoder, prompts).T
    return weights


def unit(weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return weights and a bias whose scores have a mean of 0 and a deviation of 1."""
    scores = inputs @ weights
    return np.append(weights, -scores.mean()) / scores.std()


def scores(heads: Heads, inputs: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(heads(inputs.to_numpy()), inputs.index, ["appeal", "person"])


def appeal_head(inputs: pd.DataFrame, appeal: pd.Series) -> np.ndarray:
    spread = inputs.std().to_numpy().clip(1e-4)
    ridge = RidgeCV(np.logspace(1, 5, 9)).fit(inputs.to_numpy() / spread, appeal[inputs.index])
    return unit(ridge.coef_ / spread, inputs.to_numpy())


def person_head(inputs: pd.DataFrame, chances: pd.Series) -> np.ndarray:
    """Each photo counts as a person with its chance, and as none with the rest."""
    mean, spread = inputs.mean().to_numpy(), inputs.std().to_numpy().clip(1e-4)
    standard, chances = (inputs.to_numpy() - mean) / spread, chances[inputs.index]
    weights = np.concatenate([chances, 1 - chances])
    rows, kinds = np.tile(standard, (2, 1)), np.repeat([1, 0], len(inputs))
    line = LogisticRegression(C=0.01, max_iter=300).fit(rows, kinds, weights)
    return np.append(line.coef_[0] / spread, line.intercept_ - line.coef_[0] @ (mean / spread))


def inputs_of(dataset: Dataset) -> pd.DataFrame:
    return pd.DataFrame(head_inputs(dataset.encoder, dataset.features[:]), dataset.photo_ids)


def labels_for(path: Path, held_out: pd.Index, suspects: pd.Index, folder: Path) -> pd.Series:
    """Return whether each labelled photo is mainly a person."""
    labels = pd.read_csv(path, index_col="photo") if path.exists() else pd.DataFrame({"person": []})
    if labels.index.isin(held_out).all():
        chosen = suspects[hash_order(suspects.to_numpy(object))[:LABELLED]]
        labels = labels.reindex(held_out.union(chosen))
        labels.to_csv(path, index_label="photo")
    if labels["person"].isna().any():
        sys.exit(f"Run: python experiments/figures/label_people.py {folder} {path}")
    return labels["person"] >= MAINLY


def prompt_heads(siglip: Dataset, fitted: pd.DataFrame) -> Heads:
    steps = np.subtract(*(prompted(siglip, side) for side in zip(*APPEAL, strict=True)))
    appeal = unit(steps / np.linalg.norm(steps, axis=0) @ APPEAL_WEIGHTS, fitted.to_numpy())
    people, others = (
        np.pad(SHARPNESS * prompted(siglip, kinds), [(0, 1), (0, 0)]) for kinds in (PEOPLE, OTHERS)
    )
    return Heads(appeal, people, others, calibration=np.array([1, 0]), mix=np.ones(2))


def main(path: Path, siglip: Dataset, *datasets: Dataset) -> None:
    held_users = hash_order(siglip.user_ids.to_numpy(object))[:HELD_OUT_USERS]
    held_out = siglip.photo_ids[np.isin(siglip.user, held_users)]
    vectors = inputs_of(siglip)
    fitted = vectors.drop(held_out)
    teacher = prompt_heads(siglip, fitted)

    # DETR is slow, so its labels only turn the prompts' score into a chance.
    odds = scores(teacher, vectors)["person"]
    suspects = odds[fitted.index].nlargest(int(SUSPECTS * len(fitted))).index
    is_person = labels_for(path, held_out, suspects, siglip.folder)
    known = is_person.drop(held_out)
    line = LogisticRegression(C=100).fit(odds[known.index].to_frame(), known)
    teacher = teacher._replace(calibration=np.append(line.coef_, line.intercept_))
    taught = scores(teacher, vectors)

    pixels = pixel_inputs(siglip.attributes.loc[fitted.index])
    stored, figures = {"colour": unit(PIXEL_WEIGHTS / pixels.std(0), pixels)}, {}
    colour = pd.Series(pixels @ stored["colour"][:-1], fitted.index)
    for dataset in (siglip, *datasets):
        inputs, heads = inputs_of(dataset), teacher
        train = inputs[inputs.index.isin(fitted.index)]
        if dataset is not siglip:
            person = person_head(train, expit(taught["person"]))[:, None]
            appeal = appeal_head(train, taught["appeal"])
            heads = Heads(appeal, person, np.zeros_like(person), np.array([1, 0]), teacher.mix)
        parts = np.stack([scores(heads, train)["appeal"], colour[train.index]], 1)
        mix = np.array([1, BESIDE_PROMPTS if dataset is siglip else BESIDE_A_HEAD])
        heads = heads._replace(mix=unit(mix, parts)[:-1])
        stored |= {f"{dataset.encoder}/{name}": w for name, w in heads._asdict().items()}

        test, truth = scores(heads, inputs.loc[held_out]), is_person[held_out]
        figures[dataset.encoder] = {
            "photos fitted on": len(train),
            "appeal's correlation with SigLIP's": test["appeal"].corr(taught["appeal"]),
            "person's AUC": roc_auc_score(truth, test["person"]),
            "people above 0.5": (test["person"][truth] > 0).mean(),
            "others above 0.5": (test["person"][~truth] > 0).mean(),
        }
    save_file({name: np.ascontiguousarray(w, np.float32) for name, w in stored.items()}, HEADS)
    print(f"{len(held_out):,} held-out photos, {is_person[held_out].sum()} of them of a person")
    print(pd.DataFrame(figures).round(3).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(Dataset.load, sys.argv[2:]))
