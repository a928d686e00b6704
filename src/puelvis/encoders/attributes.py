"""What is known of each photo apart from its vector, for picks to use.

Appeal and the chances of a person and of text are small heads on the stored vectors, so a dataset
gains them without being embedded again. `experiments/figures/fit_heads.py` fits them.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from puelvis.core.arrays import FloatArray, logistic, spans
from puelvis.data.dataset import Dataset
from puelvis.data.features import CHUNK, Features
from puelvis.data.quality import quality_of
from puelvis.encoders.names import FAST, PLAIN_RESNET

HEADS = Path(__file__).with_name("heads.safetensors")
_MEASURED = ["flaw", "hash", "turned", "checksum", "width", "height", "subject_x", "subject_y"]
_SHARPNESS, _PROMPT_WEIGHT = 50, 1.5
_PEOPLE_MARGIN = 0.4
"""A photo of people in a scene matches that scene's prompt nearly as well."""


class Heads(NamedTuple):
    """One encoder's. A head holds the weights of a vector's values, and then a bias."""

    appeal: FloatArray
    person: FloatArray
    mix: FloatArray
    """The weights of the content's appeal and of colour."""


class PromptHeads(NamedTuple):
    """What an encoder that knows words adds. Prompts hold for scenes that no head was fitted on."""

    ordinary: FloatArray
    """(prompts, width of the last stage), as are the next two."""
    people: FloatArray
    printed: FloatArray
    overlay: FloatArray
    """A head for text that was written over a photo, which prompts seldom notice."""

    def log_odds(self, prompts: FloatArray, vectors: FloatArray) -> FloatArray:
        """Compare how well the best of `prompts` and the best ordinary ones describe each photo."""
        content = _SHARPNESS * vectors[:, -prompts.shape[1] :]
        these, usual = (np.logaddexp.reduce(content @ p.T, 1) for p in (prompts, self.ordinary))
        return _PROMPT_WEIGHT * (these - usual)


Kind = TypeVar("Kind", Heads, PromptHeads)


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
    text
        Likewise, that it is an advert, a menu or a receipt, or has text written over it.
    """
    measured = quality_of(dataset.attributes, dataset.photo_ids)
    colour = _line(_stored()["colour"], pixel_inputs(measured))
    content, person, text = head_scores(dataset.encoder, dataset.features).T
    table = measured[_MEASURED].rename(columns={"hash": "pixels"}).reset_index(drop=True)
    appeal = _appeal(dataset.encoder, content, colour)
    return table.assign(colour=colour, appeal=appeal, person=logistic(person), text=logistic(text))


def pixel_inputs(measured: pd.DataFrame) -> FloatArray:
    """Roots are taken, so that a garish or busy picture cannot outweigh all else."""
    return np.sqrt(measured[["colourfulness", "detail", "contrast"]].to_numpy())


def head_scores(encoder: str | None, features: Features) -> FloatArray:
    """(photos, 3): the content's appeal, and the log odds of a person and of text; or NaN."""
    scores = np.full((len(features.rows), 3), np.nan, np.float32)
    heads, prompts = _load(Heads, encoder), _load(PromptHeads, encoder)
    if not heads or len(heads.appeal) != features.width + 1:
        return scores
    for span in spans(len(scores), CHUNK):
        inputs, (appeal, person, text) = head_inputs(encoder, features[span]), scores[span].T
        appeal[:], person[:] = _line(heads.appeal, inputs), _line(heads.person, inputs)
        if prompts:
            people = prompts.log_odds(prompts.people, inputs) + _PEOPLE_MARGIN
            person[:] = np.maximum(people, person)
            printed = prompts.log_odds(prompts.printed, inputs)
            text[:] = np.maximum(printed, _line(prompts.overlay, inputs))
    return scores


def head_inputs(encoder: str | None, vectors: FloatArray) -> FloatArray:
    """A ResNet's channels are skewed, and their roots are much less so."""
    return np.sqrt(vectors.clip(0)) if encoder in (FAST, PLAIN_RESNET) else vectors


def _appeal(encoder: str | None, content: FloatArray, colour: FloatArray) -> FloatArray:
    """A part that is missing counts as average, so that all photos share one scale."""
    if not (heads := _load(Heads, encoder)) or np.isnan(content).all():
        return colour
    # A head was fitted on ordinary photos, and may say anything of a drawing or a scan.
    parts = np.stack([content.clip(-4, 3), np.nan_to_num(colour)], 1)
    return parts @ heads.mix


def _line(weights: FloatArray, inputs: FloatArray) -> FloatArray:
    return inputs @ weights[:-1] + weights[-1]


def _load(kind: type[Kind], encoder: str | None) -> Kind | None:
    names = [f"{encoder}/{field}" for field in kind._fields]
    return kind(*(_stored()[name] for name in names)) if names[0] in _stored() else None


@cache
def _stored() -> dict[str, FloatArray]:
    return load_file(HEADS)
