"""The published weights that our encoders are fixed to, from the model hub or a local copy."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError, brief

_FILE = "model.safetensors"
Weights = dict[str, FloatArray]


@dataclass(frozen=True)
class Published:
    repository: str
    revision: str
    checksum: str
    """Of the tensors outside the head, so that it outlives saving them again."""

    def load(self, copy: Path | None = None) -> Weights:
        path = weights_file(copy) if copy else self._download()
        weights = _read(path)
        if _checksum(weights) != self.checksum:
            raise InputError(
                f"{path} does not hold the published weights of {self.repository}: it is damaged, "
                f"or its keys or values differ. Use that repository's {_FILE}. For weights of "
                "your own, name their timm model with --encoder."
            )
        return weights

    def is_in(self, copy: Path) -> bool:
        return _checksum(_read(weights_file(copy))) == self.checksum

    def _download(self) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.repository, _FILE, revision=self.revision))
        except Exception as error:
            raise InputError(
                f"Cannot get the weights of {self.repository} from the model hub: {brief(error)} "
                f"Fetch its {_FILE} elsewhere, and name that file with --weights."
            ) from error


RESNET18 = Published(
    "timm/resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "0198ec1ffd915990175d393959993a3a7a3ca85266ee2c46fab61be8eba7457f",
)
DINOV2_SMALL = Published(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "3a697b872089933d345fd71087af86e85ff31886cf1e2654763dc1884ef2af27",
)


def weights_file(path: Path) -> Path:
    file = path / _FILE if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"--weights: {file} does not exist.")
    return file


def _read(path: Path) -> Weights:
    """Return no tensors for a file of another format, which cannot be a published one."""
    try:
        return load_file(path)
    except OSError:
        raise
    except Exception:
        return {}


def _checksum(weights: Weights) -> str:
    state = hashlib.sha256()
    for name in sorted(weights):
        if not name.startswith("fc.") and not name.endswith("num_batches_tracked"):
            state.update(name.encode())
            state.update(np.ascontiguousarray(weights[name]).data)
    return state.hexdigest()
