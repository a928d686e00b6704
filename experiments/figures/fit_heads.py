"""Fits the heads that ship as encoders/heads.safetensors, on the openly licensed snacks photos.

    python experiments/figures/fit_heads.py LABELS.csv SNACKS_SIGLIP SNACKS_FAST [MORE ...]

Each dataset is snacks, or some of its users, as `puelvis embed` leaves it under one encoder. The
first run lists the photos to label in LABELS.csv, and `label_people.py` model-labels them. A tenth
of the users is kept out of every fit, and gives the figures that are printed.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import save_file
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import roc_auc_score

from puelvis import Dataset
from puelvis.core.arrays import hash_order
from puelvis.encoders.attributes import HEADS, head_inputs, pixel_inputs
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
    ("a photo of a person", "a photo of food"),
    ("a photo of people eating", "a close-up of a snack"),
    ("a portrait of a child", "a still life"),
    ("a person holding food", "food on a table"),
]
PIXEL_WEIGHTS = np.array([1, 0.5, 1])
"""Of colourfulness, detail and contrast."""
BESIDE_PROMPTS, BESIDE_A_HEAD = 0.35, 0.7
"""The weight of colour, against 1 for the content. A head knows less than the prompts do."""
MAINLY = 0.25
"""The least share of a picture that a person's box covers."""
HELD_OUT_USERS, SUSPECTS, LABELLED = 331, 0.3, 450


def direction(
    dataset: Dataset, pairs: list[tuple[str, str]], counts: np.ndarray | int = 1
) -> np.ndarray:
    """Add up the unit steps from each pair's second prompt to its first, in the last stage."""
    steps = np.subtract(*(encode_words(dataset.encoder, side) for side in zip(*pairs, strict=True)))
    weights = np.zeros(dataset.features.width)
    weights[dataset.features.content] = (steps.T * counts / np.linalg.norm(steps, axis=1)).sum(1)
    return weights


def unit(weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return weights and a bias whose scores have a mean of 0 and a deviation of 1."""
    scores = inputs @ weights
    return np.append(weights, -scores.mean()) / scores.std()


def scores(head: np.ndarray, inputs: pd.DataFrame) -> pd.Series:
    return inputs @ head[:-1] + head[-1]


def appeal_head(inputs: pd.DataFrame, appeal: pd.Series) -> np.ndarray:
    spread = inputs.std().to_numpy().clip(1e-4)
    ridge = RidgeCV(np.logspace(1, 5, 9)).fit(inputs.to_numpy() / spread, appeal[inputs.index])
    return unit(ridge.coef_ / spread, inputs.to_numpy())


def person_head(inputs: pd.DataFrame, chances: pd.Series, counts: pd.Series) -> np.ndarray:
    """Each photo counts as a person with its chance, and as none with the rest."""
    mean, spread = inputs.mean().to_numpy(), inputs.std().to_numpy().clip(1e-4)
    standard, chances = (inputs.to_numpy() - mean) / spread, chances[inputs.index]
    weights = np.concatenate([chances, 1 - chances]) * np.tile(counts[inputs.index], 2)
    rows, kinds = np.tile(standard, (2, 1)), np.repeat([1, 0], len(inputs))
    used = weights > 0
    line = LogisticRegression(C=0.01, max_iter=300).fit(rows[used], kinds[used], weights[used])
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


def main(path: Path, siglip: Dataset, *others: Dataset) -> None:
    held_users = hash_order(siglip.user_ids.to_numpy(object))[:HELD_OUT_USERS]
    held_out = siglip.photo_ids[np.isin(siglip.user, held_users)]
    vectors = inputs_of(siglip)
    fitted = vectors.drop(held_out)
    prompts = unit(direction(siglip, APPEAL, APPEAL_WEIGHTS), fitted.to_numpy())
    appeal = scores(prompts, vectors)

    # DETR is slow, so it labels only some of the photos in which SigLIP suspects a person.
    suspects = (fitted @ direction(siglip, PEOPLE)).nlargest(int(SUSPECTS * len(fitted))).index
    is_person = labels_for(path, held_out, suspects, siglip.folder)
    known = is_person.reindex(fitted.index).astype(float)
    known[known.isna() & ~known.index.isin(suspects)] = 0
    stands_for = len(suspects) / known[suspects].count()
    counts = pd.Series(np.where(known.index.isin(suspects), stands_for, 1), known.index)
    first = person_head(fitted[known.notna()], known, counts)
    chances = known.where(known.index.isin(is_person.index), expit(scores(first, fitted)))

    pixels = pd.DataFrame(pixel_inputs(siglip.attributes), siglip.attributes.index).drop(held_out)
    heads = {"colour": unit(PIXEL_WEIGHTS / pixels.std().to_numpy(), pixels.to_numpy())}
    figures = {}
    for dataset in (siglip, *others):
        inputs = inputs_of(dataset)
        train = inputs[inputs.index.isin(fitted.index)]
        content = prompts if dataset is siglip else appeal_head(train, appeal)
        ones = pd.Series(1, train.index)
        person = first if dataset is siglip else person_head(train, chances, ones)
        parts = np.stack([scores(content, train), scores(heads["colour"], pixels)[train.index]], 1)
        heads[f"{dataset.encoder}/heads"] = np.stack([content, person], 1)
        mix = np.array([1, BESIDE_PROMPTS if dataset is siglip else BESIDE_A_HEAD])
        heads[f"{dataset.encoder}/mix"] = unit(mix, parts)[:-1]

        test, truth = inputs.loc[held_out], is_person[held_out]
        odds = scores(person, test)
        figures[dataset.encoder] = {
            "photos fitted on": len(train),
            "appeal's correlation with SigLIP's": scores(content, test).corr(appeal),
            "person's AUC": roc_auc_score(truth, odds),
            "people above 0.5": (odds[truth] > 0).mean(),
            "others above 0.5": (odds[~truth] > 0).mean(),
        }
    save_file({name: np.ascontiguousarray(w, np.float32) for name, w in heads.items()}, HEADS)
    print(f"{len(held_out):,} held-out photos, {is_person[held_out].sum()} of them of a person")
    print(pd.DataFrame(figures).round(3).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(Dataset.load, sys.argv[2:]))
