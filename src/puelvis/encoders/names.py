"""Encoders' names. A name fixes the weights, the preprocessing and the layers, for good."""

import re
from pathlib import Path

from puelvis.core.errors import InputError
from puelvis.core.hashing import sha256
from puelvis.data import cities
from puelvis.encoders.weights import DINOV2_SMALL, RESNET18, weights_file

FAST = "resnet18-stages-v1"
ACCURATE = "dinov2-stages-v1"
PLAIN_RESNET = "resnet18.a1_in1k"
"""A name of timm's that needs no timm."""
OURS = {FAST: RESNET18, ACCURATE: DINOV2_SMALL}
STAGES = {FAST: (64, 64, 128, 256, 512), ACCURATE: (384,) * 7}
UNNAMED = (None, "synthetic")
"""What stands for vectors that no encoder can add to."""

_LATEST = {"fast": FAST, "accurate": ACCURATE}
# Any other ending is a revision on the hub, which is timm's to read.
_CHECKSUM = re.compile(r"@([0-9a-f]{12})$")


def encoder_name(name: str, weights: Path | None) -> str:
    """Spell a name as it is stored. A timm model with local weights ends in their checksum."""
    name = _LATEST.get(name, name.removeprefix("timm/"))
    if name in OURS:
        return name
    found = f"{architecture(name)}@{sha256(weights_file(weights))[:12]}" if weights else None
    if _CHECKSUM.search(name) and name != found:
        raise InputError(
            f"The encoder {name} has local weights. Name that same file with --weights."
        )
    return found or name


def architecture(name: str) -> str:
    return _CHECKSUM.sub("", name)


def is_plain_resnet(name: str, weights: Path | None) -> bool:
    return architecture(name) == PLAIN_RESNET and (not weights or RESNET18.is_in(weights))


def default_encoder(weights: Path | None) -> str:
    """Choose for a new dataset. Weights that are none of ours are taken for the paper's model."""
    if not weights:
        return FAST
    return next((name for name, ours in OURS.items() if ours.is_in(weights)), cities.ENCODER)
