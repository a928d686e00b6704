"""Encoders' names. A name fixes the weights, the preprocessing and the layers, for good."""

import re
from pathlib import Path

from puelvis.core.errors import InputError
from puelvis.core.hashing import sha256
from puelvis.data import cities
from puelvis.encoders.weights import (
    DINOV2_SMALL,
    RESNET18,
    SIGLIP2_IMAGE,
    SIGLIP_IMAGE,
    weights_file,
)

FAST = "resnet18-stages-v1"
ACCURATE = "dinov2-stages-v1"
SIGLIP = "siglip-stages-v1"
SIGLIP2 = "siglip2-stages-v1"
DEFAULT = SIGLIP2
PLAIN_RESNET = "resnet18.a1_in1k"
"""A name of timm's that needs no timm."""
OURS = {FAST: RESNET18, ACCURATE: DINOV2_SMALL, SIGLIP: SIGLIP_IMAGE, SIGLIP2: SIGLIP2_IMAGE}
STAGES = {
    FAST: (64, 64, 128, 256, 512),
    ACCURATE: (384,) * 7,
    SIGLIP: (768,) * 4,
    SIGLIP2: (768,) * 4,
}
UNNAMED = (None, "synthetic")
"""What stands for vectors that no encoder can add to."""

_ALIASES = {
    "fast": FAST,
    "accurate": ACCURATE,
    "siglip": SIGLIP,
    "siglip2": SIGLIP2,
    "paper": cities.ENCODER,
}
_CHECKSUM = re.compile(r"@([0-9a-f]{12})$")
_ON_THE_HUB = re.compile(r"hf[-_]hub:([^@]+)(?:@[^@]+)?")
"""A repository, and perhaps a revision, which may look like a checksum."""


def encoder_name(name: str, weights: Path | None) -> str:
    """Spell a name as it is stored. A timm model with local weights ends in their checksum."""
    name = _ALIASES.get(name, name.removeprefix("timm/"))
    if name in OURS:
        return name
    ending = f"@{sha256(weights_file(weights))[:12]}" if weights else ""
    if ending and name.endswith(ending):
        return name
    if _CHECKSUM.search(name) and not _ON_THE_HUB.fullmatch(name):
        raise InputError(
            f"The encoder {name} has local weights. Name that same file with --weights."
        )
    return name + ending


def architecture(name: str, weights: Path | None) -> str:
    """Return what timm calls the model of a stored name."""
    return _CHECKSUM.sub("", name) if weights else name


def hub_repository(architecture: str) -> str | None:
    return match[1] if (match := _ON_THE_HUB.fullmatch(architecture)) else None


def is_plain_resnet(name: str, weights: Path | None) -> bool:
    return architecture(name, weights) == PLAIN_RESNET and (not weights or RESNET18.is_in(weights))


def default_encoder(weights: Path | None) -> str:
    """Choose for a new dataset. Weights that are none of ours are taken for the paper's model."""
    if not weights:
        return DEFAULT
    return next((name for name, ours in OURS.items() if ours.is_in(weights)), cities.ENCODER)
