"""Encoders' names, and the published weights that each stands for."""

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError, brief, log
from puelvis.core.hashing import sha256
from puelvis.data import cities
from puelvis.io.files import as_path

PATIENCE = 8.0
"""Seconds without an answer, after which the hub counts as away."""
FILE = "model.safetensors"
TOKEN_TABLE = "embeddings.token_embedding.weight"
"""Up to 790 MB, of which a text needs a few rows. It stays on the disk."""
Weights = dict[str, FloatArray]


class WeightsUnavailable(InputError):
    """An encoder's weights have not arrived from the model hub. A later try may succeed."""


@dataclass(frozen=True)
class PublishedWeights:
    repository: str
    revision: str
    checksum: str
    """Of the tensors that are loaded, bar the head, so that it outlives saving them again."""
    prefix: str = ""
    """Where the file holds several networks, what this one's keys start with."""

    def load(self, copy: Path | None = None) -> Weights:
        if (weights := self._read(weights_file(copy) if copy else self.download())) is not None:
            return weights
        if copy:
            raise InputError(
                f"{copy} does not hold the published weights of {self.repository}: it is damaged, "
                f"or its keys or values differ. Use that repository's {FILE}. For weights of "
                "your own, name their timm model with --encoder."
            )
        # Other programs share the cache, so a file in it is replaced and never deleted.
        if (weights := self._read(self.download(again=True))) is None:
            raise _unavailable(self.repository, FILE, ValueError("what it sent is damaged."))
        return weights

    def token_table(self, copy: Path | None) -> Any:
        """Return what reads one row from the file at a time, by its number."""
        path = weights_file(copy) if copy else self.download()
        return safe_open(path, "numpy").get_slice(self.prefix + TOKEN_TABLE)

    def is_in(self, copy: Path) -> bool:
        return self._read(weights_file(copy)) is not None

    def download(self, name: str = FILE, *, again: bool = False) -> Path:
        from huggingface_hub import hf_hub_download

        if not again and (path := self.cached(name)):
            return path
        check_reachable(self.repository, name)
        log.info(f"Downloading {name} of {self.repository}, once.")
        version: Any = {"revision": self.revision, "force_download": again}
        try:
            return Path(hf_hub_download(self.repository, name, **version))
        except Exception as error:  # The library passes on those of its HTTP clients.
            raise _unavailable(self.repository, name, error) from error

    def cached(self, name: str = FILE) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(self.repository, name, revision=self.revision)
        return Path(path) if isinstance(path, str) else None

    def _read(self, path: Path) -> Weights | None:
        """Return None unless the file holds these very weights."""
        try:
            with safe_open(path, "numpy") as file:
                keys = set(file.keys()) - {self.prefix + TOKEN_TABLE}
                ours = [key for key in keys if key.startswith(self.prefix)]
                weights = {key.removeprefix(self.prefix): file.get_tensor(key) for key in ours}
        except (SafetensorError, TypeError):  # NumPy lacks some types, such as bfloat16.
            return None
        return weights if _checksum(weights) == self.checksum else None


RESNET18 = PublishedWeights(
    "timm/resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "0198ec1ffd915990175d393959993a3a7a3ca85266ee2c46fab61be8eba7457f",
)
DINOV2_SMALL = PublishedWeights(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "3a697b872089933d345fd71087af86e85ff31886cf1e2654763dc1884ef2af27",
)
SIGLIP_IMAGE = PublishedWeights(
    "google/siglip-base-patch16-224",
    "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "e42157687c0ec3ce8db5a4b686c6fd45d5d459252ddc89b6f1e83d72d8a99660",
    "vision_model.",
)
SIGLIP_TEXT = replace(
    SIGLIP_IMAGE,
    checksum="add22ad15cf69585e52170a545f38f69523d3144ac6327628a261e67d4734063",
    prefix="text_model.",
)
SIGLIP2_IMAGE = PublishedWeights(
    "google/siglip2-base-patch16-224",
    "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "aee688559bf5e5d0849761dfdec9e14616907354e73846770047ea28d7d6b7ec",
    "vision_model.",
)
SIGLIP2_TEXT = replace(
    SIGLIP2_IMAGE,
    checksum="cb27455b1ab0126bbfdbdb259a11ec32d9ab2c338a6ef58e989dd1cb1f862886",
    prefix="text_model.",
)


def check_reachable(repository: str, name: str = FILE) -> None:
    """Fail early, since huggingface_hub waits many minutes for a hub that does not answer."""
    from huggingface_hub import get_session, hf_hub_url

    try:
        answer = get_session().head(hf_hub_url(repository, name), timeout=PATIENCE)
        if answer.is_server_error:
            raise OSError(f"HTTP {answer.status_code}")
    except Exception as error:
        raise _unavailable(repository, name, error) from error


def _unavailable(repository: str, name: str, error: Exception) -> WeightsUnavailable:
    return WeightsUnavailable(
        f"Cannot get the weights of {repository} from the model hub: {brief(error)} Try again, or "
        f"fetch its {name} elsewhere, and name that file or its folder with --weights."
    )


def weights_file(path: Path) -> Path:
    path = as_path(path)
    file = path / FILE if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"--weights: {file} does not exist.")
    return file


def _checksum(weights: Weights) -> str:
    state = hashlib.sha256()
    for name in sorted(weights):
        if not name.startswith("fc.") and not name.endswith("num_batches_tracked"):
            state.update(name.encode())
            state.update(np.ascontiguousarray(weights[name]).data)
    return state.hexdigest()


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
        raise InputError(f"{name} has local weights. Name that same file with --weights.")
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
