"""Turns words into vectors that can be compared with photos', under an encoder that knows words."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from puelvis.core.arrays import FloatArray, spans
from puelvis.core.errors import InputError
from puelvis.encoders.names import SIGLIP, STAGES
from puelvis.encoders.weights import SIGLIP_TEXT, weights_file

TOKENIZER = "tokenizer.json"
_END = 1
"""The token that ends a text, and pads it."""
_LONGEST = 2000
"""Characters. The network reads far fewer, so the rest need not be split into tokens."""
_ANY, _ANY_WEIGHT = "a photo", 0.5
"""Some photos lie near any prompt. Taking part of this one away leaves what the words add."""

_loading = threading.Lock()


def knows_words(encoder: str | None) -> bool:
    return encoder == SIGLIP


def encode_words(
    encoder: str | None, texts: Sequence[str], weights: Path | None = None
) -> FloatArray:
    """Return a unit vector for each text, in the space of the photos' last stage.

    The first call loads 440 MB of weights, and each text then takes about 0.2 CPU seconds.
    """
    if not knows_words(encoder):
        raise InputError(
            f"The encoder {encoder or 'of these vectors'} knows no words. Give example photos, or "
            "run `puelvis embed DATASET --encoder siglip --replace` and train again."
        )
    with _loading:
        encode = _text_encoder(weights and Path(weights))
    none = np.empty((0, STAGES[SIGLIP][-1]), np.float32)
    return np.concatenate([none, *(encode(texts[span]) for span in spans(len(texts), 16))])


def encode_kind(
    encoder: str | None, texts: Sequence[str], weights: Path | None = None
) -> FloatArray:
    """Return one vector for the kind of photo that some words name, such as "a menu"."""
    prompts = [text if text.startswith(_ANY) else f"{_ANY} of {text}" for text in texts]
    total = encode_words(encoder, prompts, weights).sum(0)
    return total / np.linalg.norm(total) - _ANY_WEIGHT * _any_photo(encoder, weights)


@lru_cache(maxsize=1)
def _any_photo(encoder: str | None, weights: Path | None) -> FloatArray:
    return encode_words(encoder, [_ANY], weights)[0]


@lru_cache(maxsize=1)
def _text_encoder(weights: Path | None) -> Callable[[Sequence[str]], FloatArray]:
    import torch
    from tokenizers import Tokenizer

    from puelvis.encoders.networks.siglip import TOKENS, TextTower

    path = (
        weights_file(weights).with_name(TOKENIZER) if weights else SIGLIP_TEXT.download(TOKENIZER)
    )
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # The library has no class of its own.
        if not weights:
            raise SIGLIP_TEXT.discard(path) from error
        raise InputError(
            f"--weights: words need the {TOKENIZER} of {SIGLIP_TEXT.repository} beside the "
            f"weights, and {path} is missing or damaged."
        ) from error
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS, pad_id=_END)
    tower = TextTower({name: torch.from_numpy(w) for name, w in SIGLIP_TEXT.load(weights).items()})

    @torch.inference_mode()
    def encode(texts: Sequence[str]) -> FloatArray:
        # The tokenizer refuses lone surrogates, which JSON and command lines can carry.
        texts = [text[:_LONGEST].encode(errors="ignore").decode() for text in texts]
        return tower(torch.tensor([tokenizer.encode(text).ids for text in texts])).numpy()

    return encode
