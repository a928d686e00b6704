"""Turns words into vectors that can be compared with photos', under an encoder that knows words."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError, as_input_error
from puelvis.encoders.names import SIGLIP, SIGLIP2, SIGLIP2_TEXT, SIGLIP_TEXT, STAGES, weights_file

TOKENIZER = "tokenizer.json"
_TOWERS = {SIGLIP: (SIGLIP_TEXT, 1), SIGLIP2: (SIGLIP2_TEXT, 0)}
"""Each encoder's text tower, and the token that pads its texts."""
_TOKENS = 64
_LONGEST = 2000
"""Characters. The network reads far fewer, so the rest need not be split into tokens."""
_ANY, _ANY_WEIGHT = "a photo", 0.5
"""Some photos lie near any prompt. Taking part of this one away leaves what the words add."""

_loading = threading.Lock()


def knows_words(encoder: str | None) -> bool:
    return encoder in _TOWERS


def encode_words(
    encoder: str | None, texts: Sequence[str], weights: Path | None = None
) -> FloatArray:
    """Return a unit vector for each text, in the space of the photos' last stage.

    The first call loads the text tower, and each text then takes about 0.1 CPU seconds.
    """
    if encoder is None or not knows_words(encoder):
        raise InputError(
            f"The encoder {encoder or 'of these vectors'} knows no words. Give example photos, or "
            "run `puelvis embed DATASET --encoder siglip2 --replace` and train again."
        )
    with _loading:
        encode = _text_encoder(encoder, weights and Path(weights))
    return np.array(list(map(encode, texts)), np.float32).reshape(-1, STAGES[encoder][-1])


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
def _text_encoder(encoder: str, weights: Path | None) -> Callable[[str], FloatArray]:
    from tokenizers import Tokenizer

    from puelvis.encoders.siglip2 import TextTower

    published, padding = _TOWERS[encoder]
    tower, table = TextTower(published.load(weights)), published.token_table(weights)
    path = weights_file(weights).with_name(TOKENIZER) if weights else published.download(TOKENIZER)
    advice = f"Words need the {TOKENIZER} of {published.repository}. Put a copy there."
    with as_input_error(Exception, f"{path} is missing or damaged", advice):
        tokenizer = Tokenizer.from_file(str(path))
    tokenizer.enable_truncation(_TOKENS)
    tokenizer.enable_padding(length=_TOKENS, pad_id=padding)

    def encode(text: str) -> FloatArray:
        # The tokenizer refuses lone surrogates, which JSON and command lines can carry.
        ids = tokenizer.encode(text[:_LONGEST].lower().encode(errors="ignore").decode()).ids
        return tower(np.concatenate([table[token : token + 1] for token in ids]))

    return encode
