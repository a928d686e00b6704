"""What is known of each photo apart from its vector, for picks to use.

Appeal and the chance of a person are small heads on the stored vectors, so a dataset gains them
without being embedded again. `experiments/figures/fit_heads.py` fits them.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from safetensors.numpy import load_file
from scipy.special import expit

from puelvis.core.arrays import FloatArray, spans
from puelvis.data.dataset import Dataset
from puelvis.data.features import CHUNK, Features
from puelvis.data.quality import quality_of
from puelvis.encoders.names import FAST, PLAIN_RESNET

HEADS = Path(__file__).with_name("heads.safetensors")
_MEASURED = ["flaw", "hash", "turned", "checksum", "width", "height", "subject_x", "subject_y"]


class Heads(NamedTuple):
    """One encoder's. A head holds the weights of a vector's values, and then a bias."""

    appeal: FloatArray
    person: FloatArray
    mix: FloatArray
    """The weights of the content's appeal and of colour."""

    def __call__(self, inputs: FloatArray) -> FloatArray:
        """(photos, width) -> (photos, 2): the content's appeal, and the log odds of a person."""
        return np.stack([_line(self.appeal, inputs), _line(self.person, inputs)], 1)


def photo_attributes(dataset: Dataset) -> pd.DataFrame:
    """Return a row for each photo, in the dataset's order.

    flaw, pixels (the perceptual hash), turned, checksum, width, height, subject_x, subject_y
        As `data.quality.Quality` has them: "", 0 or NaN where the photo was not measured.
    colour
        Colourfulness, detail and contrast, with mean 0 and deviation 1 over ordinary photos.
    appeal
        On the same scale: the encoder's head and `colour`, or the one of them that there is.
    person
        The chance that the photo is mainly of a person; NaN under an encoder without a head.
    """
    measured = quality_of(dataset.attributes, dataset.photo_ids)
    colour = _colour(measured)
    content, person = head_scores(dataset.encoder, dataset.features).T
    return (
        measured[_MEASURED]
        .rename(columns={"hash": "pixels"})
        .reset_index(drop=True)
        .assign(colour=colour, appeal=_appeal(dataset.encoder, content, colour))
        .assign(person=expit(person))
    )


def _colour(measured: pd.DataFrame) -> FloatArray:
    return _line(_stored()["colour"], pixel_inputs(measured))


def pixel_inputs(measured: pd.DataFrame) -> FloatArray:
    """Roots are taken, so that a garish or busy picture cannot outweigh all else."""
    return np.sqrt(measured[["colourfulness", "detail", "contrast"]].to_numpy())


def head_scores(encoder: str | None, features: Features) -> FloatArray:
    """Return what the encoder's `Heads` give, or NaN where it has none."""
    scores = np.full((len(features.rows), 2), np.nan, np.float32)
    if (heads := _heads(encoder)) and len(heads.appeal) == features.width + 1:
        for span in spans(len(scores), CHUNK):
            scores[span] = heads(head_inputs(encoder, features[span]))
    return scores


def head_inputs(encoder: str | None, vectors: FloatArray) -> FloatArray:
    """A ResNet's channels are skewed, and their roots are much less so."""
    return np.sqrt(vectors.clip(0)) if encoder in (FAST, PLAIN_RESNET) else vectors


def _appeal(encoder: str | None, content: FloatArray, colour: FloatArray) -> FloatArray:
    """A part that is missing counts as average, so that all photos share one scale."""
    if not (heads := _heads(encoder)) or np.isnan(content).all():
        return colour
    # A head was fitted on ordinary photos, and may say anything of a drawing or a scan.
    parts = np.stack([content.clip(-4, 3), np.nan_to_num(colour)], 1)
    return parts @ heads.mix


def _line(weights: FloatArray, inputs: FloatArray) -> FloatArray:
    return inputs @ weights[:-1] + weights[-1]


def _heads(encoder: str | None) -> Heads | None:
    names = [f"{encoder}/{field}" for field in Heads._fields]
    return Heads(*(_stored()[name] for name in names)) if names[0] in _stored() else None


@cache
def _stored() -> dict[str, FloatArray]:
    return load_file(HEADS)
