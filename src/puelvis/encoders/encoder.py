"""Turns pictures into feature vectors, by an encoder's name."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from puelvis.core.arrays import FloatArray, spans
from puelvis.core.errors import InputError, as_input_error
from puelvis.core.threads import cores, in_background
from puelvis.encoders import names
from puelvis.encoders.pixels import SIDE
from puelvis.encoders.words import TOKENIZER, knows_words
from puelvis.io.images import UnreadablePhoto, open_image


class Encoder(ABC):
    """Safe to call from many threads."""

    side = SIDE
    """A picture must be decoded with sides of at least this, if it has them."""
    threads = 1
    """How many calls of `encode` at once keep the machine busy."""

    @abstractmethod
    def prepare(self, picture: Image.Image) -> np.ndarray:
        """Resize one picture to the network's input."""

    @abstractmethod
    def encode(self, prepared: Sequence[np.ndarray]) -> FloatArray:
        """Return (pictures, width)."""


class _Int8Encoder(Encoder):
    """Squeezes the whole photo into a square, and runs on onnxruntime, a batch to each core."""

    SIZE: int
    FILTER: Image.Resampling

    def __init__(self, network: Callable[[np.ndarray], FloatArray]) -> None:
        self._network, self.threads = network, cores()

    @classmethod
    def prepare(cls, picture: Image.Image) -> np.ndarray:
        return np.asarray(picture.resize((cls.SIZE, cls.SIZE), cls.FILTER, reducing_gap=3))

    def encode(self, prepared: Sequence[np.ndarray]) -> FloatArray:
        parts = (np.stack(prepared[span]) for span in spans(len(prepared), 4))
        return np.concatenate(list(map(self._network, parts)))


class Siglip2Encoder(_Int8Encoder):
    """SigLIP 2 on 81 patches: the mean patch at a few depths, and the text-aligned vector."""

    SIZE, FILTER, DEPTHS = 144, Image.Resampling.BICUBIC, (3, 6, 9)

    def __init__(self, weights: Path | None) -> None:
        from puelvis.encoders.siglip2 import CALIBRATION, ImageTower

        tensors = names.SIGLIP2_IMAGE.load(weights)
        super().__init__(ImageTower(tensors, load_file(CALIBRATION), self.DEPTHS))


class FastEncoder(_Int8Encoder):
    """ResNet-18: the mean of each channel, after the stem and after each layer."""

    SIZE, FILTER = 160, Image.Resampling.BILINEAR

    def __init__(self, weights: Path | None) -> None:
        from puelvis.encoders.resnet import Int8Resnet

        super().__init__(Int8Resnet(names.RESNET18.load(weights)))


def load_encoder(name: str, weights: Path | None = None, accelerator: str = "auto") -> Encoder:
    name = names.encoder_name(name, weights)
    if name == names.SIGLIP2:
        return Siglip2Encoder(weights)
    if name == names.FAST:
        return FastEncoder(weights)
    from puelvis.encoders import torch_encoders

    if name == names.ACCURATE:
        return torch_encoders.AccurateEncoder(weights, accelerator)
    if name == names.SIGLIP:
        return torch_encoders.SiglipEncoder(weights, accelerator)
    if names.is_plain_resnet(name, weights):
        return torch_encoders.PlainResnetEncoder(weights, accelerator)
    return torch_encoders.TimmEncoder(names.architecture(name, weights), weights, accelerator)


_loaded, _loading = lru_cache(maxsize=1)(load_encoder), threading.Lock()


def shared_encoder(name: str, weights: Path | None) -> Encoder:
    """Return the one encoder that this process keeps on the CPU."""
    with _loading:
        return _loaded(name, weights, "cpu")


def encode_photos(
    name: str | None, weights: Path | None, photos: Sequence[bytes | Path], first: int = 0
) -> FloatArray:
    """Encode the few photos that a user supplies, on the CPU, with the encoder of a model.

    An error counts those that are no files from `first`.
    """
    if name is None or name in names.UNNAMED:
        raise InputError("This model was not trained under a named encoder. Give vectors.")
    encoder = shared_encoder(name, weights)
    prepared = []
    for number, photo in enumerate(photos, first):
        which = photo if isinstance(photo, Path) else f"image {number}"
        with as_input_error(UnreadablePhoto, f"Cannot read {which}"):
            prepared.append(encoder.prepare(open_image(photo, encoder.side)))
    return np.concatenate([encoder.encode(prepared[span]) for span in spans(len(prepared), 16)])


_fetches: dict[tuple[str, bool], Future[object]] = {}
_lock = threading.Lock()


def await_weights(
    encoder: str | None, weights: Path | None = None, seconds: float = 2, *, words: bool = False
) -> None:
    """Return once photos, or words, can be encoded without the hub; at once if they can already.

    Otherwise raise `WeightsUnavailable` within `seconds`. The download then goes on, in one
    thread that delays no exit. One that has failed starts again at the next call.
    """
    if weights or encoder is None or encoder in names.UNNAMED:
        return
    if published := (names.OURS | {names.PLAIN_RESNET: names.RESNET18}).get(encoder):
        files = [TOKENIZER, names.FILE] if words and knows_words(encoder) else [names.FILE]
        if all(map(published.cached, files)):
            return

    def fetch() -> object:
        return [*map(published.download, files)] if published else shared_encoder(encoder, None)

    with _lock:
        pending = _fetches.get((encoder, words))
        if not pending or (pending.done() and (published or pending.exception())):
            pending = _fetches[encoder, words] = in_background(fetch)
    try:
        pending.result(seconds)
    except TimeoutError:
        raise names.WeightsUnavailable(
            f"The weights of {encoder} have not yet come from the model hub. Try again shortly, or "
            "name a local copy with --weights."
        ) from None
