"""Fits the heads that ship as encoders/heads.safetensors, on the openly licensed snacks photos.

    python experiments/figures/fit_heads.py LABELS.csv SNACKS_SIGLIP SNACKS_FAST [MORE ...]

Each dataset is snacks as `puelvis embed` leaves it under one encoder, and LABELS.csv is from
`label_people.py`. A fifth of the users is kept out of every fit, and gives the printed figures.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from people import held_out, mainly_a_person
from safetensors.numpy import save_file
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import roc_auc_score

from puelvis import Dataset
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
PIXEL_WEIGHTS = np.array([1, 0.5, 1])
"""Of colourfulness, detail and contrast."""
BESIDE_PROMPTS, BESIDE_A_HEAD = 0.35, 0.7
"""The weight of colour, against 1 for the content. A head knows less than the prompts do."""


def unit(weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return weights and a bias whose scores have a mean of 0 and a deviation of 1."""
    scores = inputs @ weights
    return np.append(weights, -scores.mean()) / scores.std()


def scores(head: np.ndarray, inputs: pd.DataFrame) -> pd.Series:
    return inputs @ head[:-1] + head[-1]


def prompts_head(siglip: Dataset, inputs: pd.DataFrame) -> np.ndarray:
    good, bad = (encode_words(siglip.encoder, side) for side in zip(*APPEAL, strict=True))
    weights, steps = np.zeros(inputs.shape[1]), (good - bad).T
    weights[siglip.features.content] = steps / np.linalg.norm(steps, axis=0) @ APPEAL_WEIGHTS
    return unit(weights, inputs.to_numpy())


def appeal_head(inputs: pd.DataFrame, appeal: pd.Series) -> np.ndarray:
    spread = inputs.std().to_numpy().clip(1e-4)
    ridge = RidgeCV(np.logspace(1, 5, 9)).fit(inputs.to_numpy() / spread, appeal[inputs.index])
    return unit(ridge.coef_ / spread, inputs.to_numpy())


def person_head(inputs: pd.DataFrame, is_person: pd.Series) -> np.ndarray:
    mean, spread = inputs.mean().to_numpy(), inputs.std().to_numpy().clip(1e-4)
    line = LogisticRegression(C=0.01, max_iter=300)
    line.fit((inputs.to_numpy() - mean) / spread, is_person[inputs.index])
    return np.append(line.coef_[0] / spread, line.intercept_ - line.coef_[0] @ (mean / spread))


def inputs_of(dataset: Dataset) -> pd.DataFrame:
    return pd.DataFrame(head_inputs(dataset.encoder, dataset.features[:]), dataset.photo_ids)


def main(labels: Path, siglip: Dataset, *datasets: Dataset) -> None:
    tested, is_person, vectors = held_out(siglip), mainly_a_person(labels), inputs_of(siglip)
    fitted = vectors.index.drop(tested)
    prompts = prompts_head(siglip, vectors.loc[fitted])
    taught, pixels = scores(prompts, vectors), pixel_inputs(siglip.attributes.loc[fitted])
    stored, figures = {"colour": unit(PIXEL_WEIGHTS / pixels.std(0), pixels)}, {}
    for dataset in (siglip, *datasets):
        inputs = inputs_of(dataset)
        train, test, truth = inputs.loc[fitted], inputs.loc[tested], is_person[tested]
        appeal = prompts if dataset is siglip else appeal_head(train, taught)
        parts = np.stack([scores(appeal, train), pixels @ stored["colour"][:-1]], 1)
        mix = np.array([1, BESIDE_PROMPTS if dataset is siglip else BESIDE_A_HEAD])
        heads = Heads(appeal, person_head(train, is_person), unit(mix, parts)[:-1])
        stored |= {f"{dataset.encoder}/{name}": w for name, w in heads._asdict().items()}

        odds = scores(heads.person, test)
        figures[dataset.encoder] = {
            "appeal's correlation with SigLIP's": scores(appeal, test).corr(taught),
            "person's AUC": roc_auc_score(truth, odds),
            "people above 0.5": (odds[truth] > 0).mean(),
            "others above 0.5": (odds[~truth] > 0).mean(),
        }
    save_file({name: np.ascontiguousarray(w, np.float32) for name, w in stored.items()}, HEADS)
    print(f"Fitted on {len(fitted):,} photos. Of {len(tested):,} others, {truth.sum()} are people.")
    print(pd.DataFrame(figures).round(3).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(Dataset.load, sys.argv[2:]))
