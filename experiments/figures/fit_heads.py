"""Fits the heads that ship as encoders/heads.safetensors, on the openly licensed snacks photos.

    python experiments/figures/fit_heads.py LABELS.csv SNACKS_SIGLIP2
    python experiments/figures/fit_heads.py LABELS.csv SNACKS_SIGLIP SNACKS_FAST [MORE ...]

Each dataset is snacks as `puelvis embed` leaves it under one encoder, and LABELS.csv is from
`label_people.py`. A fifth of the users is kept out of every fit, and gives the printed figures.
Only the heads of the given encoders are replaced.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import adverts
import numpy as np
import pandas as pd
import people_prompts
from people import held_out, mainly_a_person
from safetensors.numpy import load_file, save_file
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import roc_auc_score

from puelvis import Dataset
from puelvis.encoders.attributes import (
    HEADS,
    Heads,
    PromptHeads,
    head_inputs,
    photo_attributes,
    pixel_inputs,
)
from puelvis.encoders.encoder import shared_encoder
from puelvis.encoders.names import SIGLIP2
from puelvis.encoders.words import encode_words
from puelvis.io.images import open_image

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
CLEAN_AS_TEXT = 0.01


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


def logistic_head(inputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
    mean, spread = inputs.mean(0), inputs.std(0).clip(1e-4)
    line = LogisticRegression(C=0.01, max_iter=300).fit((inputs - mean) / spread, truth)
    return np.append(line.coef_[0] / spread, line.intercept_ - line.coef_[0] @ (mean / spread))


def inputs_of(dataset: Dataset) -> pd.DataFrame:
    return pd.DataFrame(head_inputs(dataset.encoder, dataset.features[:]), dataset.photo_ids)


def save(heads: dict[str, np.ndarray]) -> None:
    new = {name: np.ascontiguousarray(weights, np.float32) for name, weights in heads.items()}
    save_file(load_file(HEADS) | new, HEADS)


def embed_drawn(snacks: Dataset, draw: Callable, photos: pd.Index) -> np.ndarray:
    encoder, rng = shared_encoder(SIGLIP2, None), np.random.default_rng(0)
    pictures = (draw(open_image(snacks.folder / photo), rng) for photo in photos)
    return encoder.encode(list(map(encoder.prepare, pictures)))


def overlay_head(clean: np.ndarray, written: np.ndarray) -> np.ndarray:
    """Draw the line by clean photos that a first fit has not seen."""

    def fit(clean: np.ndarray) -> np.ndarray:
        truth = np.repeat([False, True], [len(clean), len(written)])
        return logistic_head(np.concatenate([clean, written]), truth)

    unseen = np.arange(len(clean)) % 3 == 0
    head, odds = fit(clean), scores(fit(clean[~unseen]), clean[unseen])
    head[-1] -= np.quantile(odds, 1 - CLEAN_AS_TEXT)
    return head


def default_encoder(labels: Path, snacks: Dataset) -> None:
    tested, is_person, vectors = held_out(snacks), mainly_a_person(labels), inputs_of(snacks)
    train = vectors.drop(tested)
    appeal, pixels = prompts_head(snacks, train), pixel_inputs(snacks.attributes.loc[train.index])
    parts = np.stack([scores(appeal, train), pixels @ load_file(HEADS)["colour"][:-1]], 1)
    mix = unit(np.array([1, BESIDE_PROMPTS]), parts)[:-1]

    kinds = people_prompts.ORDINARY, people_prompts.PEOPLE, people_prompts.PRINTED
    words = [encode_words(SIGLIP2, [f"a photo of {thing}" for thing in kind]) for kind in kinds]
    prompts = PromptHeads(*words, overlay=np.empty(0))

    labelled = train[train.index.isin(is_person.index)]
    person = logistic_head(labelled.to_numpy(), is_person[labelled.index])

    # Some snacks are real adverts and labels, which must not be taught as clean.
    clean = train[prompts.log_odds(prompts.printed, train.to_numpy()) < -1.5].to_numpy()
    clean = np.concatenate([clean, embed_drawn(snacks, adverts.without_text, train.index[:250])])
    written = embed_drawn(snacks, adverts.advert, train.index[:800])
    overlay = overlay_head(clean, written)
    heads = Heads(appeal, person, mix)._asdict() | prompts._replace(overlay=overlay)._asdict()
    save({f"{SIGLIP2}/{name}": weights for name, weights in heads.items()})

    def attributes(vectors: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame({"user": "u", "item": "i", "photo": tested[: len(vectors)]})
        return photo_attributes(Dataset.from_frame(table, vectors, encoder=SIGLIP2))

    found = attributes(vectors.loc[tested].to_numpy()).set_index(tested)
    truth = is_person[is_person.index.isin(tested)]
    chance = found["person"][truth.index]
    print(f"Of {len(truth):,} labelled photos by other users, {truth.sum()} are mainly a person.")
    print(f"person: AUC {roc_auc_score(truth, chance):.3f}; above 0.5:")
    print(
        f"  people {(chance[truth] > 0.5).mean():.1%}, others {(chance[~truth] > 0.5).mean():.1%}"
    )
    print(
        f"text above 0.5: of {len(tested):,} photos as they are {(found['text'] > 0.5).mean():.1%}"
    )
    for draw, count in ((adverts.other_advert, 200), (adverts.menu_or_receipt, 40)):
        text = attributes(embed_drawn(snacks, draw, tested[:count]))["text"]
        print(f"  of {count} by {draw.__name__}: {(text > 0.5).mean():.1%}")


def older_encoders(labels: Path, siglip: Dataset, *datasets: Dataset) -> None:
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
        heads = Heads(
            appeal, logistic_head(train.to_numpy(), is_person[fitted]), unit(mix, parts)[:-1]
        )
        stored |= {f"{dataset.encoder}/{name}": w for name, w in heads._asdict().items()}

        odds = scores(heads.person, test)
        figures[dataset.encoder] = {
            "appeal's correlation with SigLIP's": scores(appeal, test).corr(taught),
            "person's AUC": roc_auc_score(truth, odds),
            "people above 0.5": (odds[truth] > 0).mean(),
            "others above 0.5": (odds[~truth] > 0).mean(),
        }
    save(stored)
    print(f"Fitted on {len(fitted):,} photos. Of {len(tested):,} others, {truth.sum()} are people.")
    print(pd.DataFrame(figures).round(3).to_string())


if __name__ == "__main__":
    given = list(map(Dataset.load, sys.argv[2:]))
    fit = default_encoder if given[0].encoder == SIGLIP2 else older_encoders
    fit(Path(sys.argv[1]), *given)
