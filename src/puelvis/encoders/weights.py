"""The published weights that our encoders are fixed to, from the model hub or a local file."""

import hashlib
import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors import safe_open

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError, brief
from puelvis.io.files import as_path

log = logging.getLogger(__name__)

PATIENCE = 8.0
"""Seconds without an answer, after which the hub counts as away."""
FILE = "model.safetensors"
Weights = dict[str, FloatArray]


class WeightsUnavailable(InputError):
    """An encoder's weights have not arrived from the model hub. A later try may succeed."""


@dataclass(frozen=True)
class PublishedWeights:
    repository: str
    revision: str
    checksum: str
    """Of the tensors outside the head, so that it outlives saving them again."""
    prefix: str = ""
    """Where the file holds several networks, what this one's keys start with."""

    def load(self, copy: Path | None = None) -> Weights:
        path = weights_file(copy) if copy else self.download()
        weights = self._read(path)
        if _checksum(weights) == self.checksum:
            return weights
        if not copy:
            raise self.discard(path)
        raise InputError(
            f"{path} does not hold the published weights of {self.repository}: it is damaged, "
            f"or its keys or values differ. Use that repository's {FILE}. For weights of "
            "your own, name their timm model with --encoder."
        )

    def is_in(self, copy: Path) -> bool:
        return _checksum(self._read(weights_file(copy))) == self.checksum

    def download(self, name: str = FILE) -> Path:
        from huggingface_hub import hf_hub_download

        if path := self.cached(name):
            return path
        check_reachable(self.repository, name)
        log.info(f"Downloading {name} of {self.repository}, once.")
        try:
            return Path(hf_hub_download(self.repository, name, revision=self.revision))
        except Exception as error:  # The library passes on those of its HTTP clients.
            raise _unavailable(self.repository, name, error) from error

    def cached(self, name: str = FILE) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(self.repository, name, revision=self.revision)
        return Path(path) if isinstance(path, str) else None

    def discard(self, download: Path) -> WeightsUnavailable:
        """Remove a damaged download, such as a proxy's page, so that the next try fetches anew."""
        download.resolve().unlink()
        download.unlink(missing_ok=True)
        return WeightsUnavailable(
            f"The {download.name} that came for {self.repository} was damaged, and is removed from "
            "the cache. Try again, or fetch it elsewhere and name it with --weights."
        )

    def _read(self, path: Path) -> Weights:
        """Return no tensors for a file of another format, which cannot be a published one."""
        try:
            with safe_open(path, "numpy") as file:
                keys = [key for key in file.offset_keys() if key.startswith(self.prefix)]
                return {key.removeprefix(self.prefix): file.get_tensor(key) for key in keys}
        except OSError:
            raise
        except Exception:
            return {}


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
    checksum="f06e5b30a9be32347d1e67d67f448192c1d65943eea1b9f4a683b641121c1a0b",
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
