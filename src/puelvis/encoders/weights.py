"""The published weights that our encoders are fixed to, from the model hub or a local file.

`hf_hub_download` retries for minutes where the hub hangs, and for ever where a proxy cuts each
answer short. So files are streamed through the library's own client, with our limits.
"""

import hashlib
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock
from safetensors import safe_open

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError, brief
from puelvis.io.files import as_path

log = logging.getLogger(__name__)

PATIENCE = 8.0
"""Seconds without a byte, after which the hub counts as away."""


class WeightsUnavailable(InputError):
    """An encoder's weights have not arrived from the model hub. A later try may succeed."""


def cached_path(repository: str, revision: str, name: str) -> Path:
    return _snapshots(repository) / revision / name


def hub_file(repository: str, revision: str, name: str) -> Path:
    """Return a file of one commit. A download that was cut off goes on where it stopped."""
    path = cached_path(repository, revision, name)
    if path.exists():
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{name}.lock")):
            if not path.exists():
                log.info(f"Downloading {name} of {repository}, once.")
                with (partial := path.with_name(f".{name}.incomplete")).open("ab") as file:
                    _download(repository, revision, name, file)
                partial.replace(path)
    except Exception as error:
        raise _unavailable(repository, name, error) from error
    return path


def check_reachable(repository: str) -> None:
    """Fail early where another library is about to wait for a hub that does not answer."""
    from huggingface_hub import get_session, hf_hub_url

    if not any(_snapshots(repository).glob("*/[!.]*")):
        try:
            get_session().head(hf_hub_url(repository, "config.json"), timeout=PATIENCE)
        except Exception as error:
            raise _unavailable(repository, "weights", error) from error


def _download(repository: str, revision: str, name: str, file: BinaryIO) -> None:
    from huggingface_hub import get_session, get_token, hf_hub_url

    url = hf_hub_url(repository, name, revision=revision)
    # The library's own headers would cost another request to the hub, only for its statistics.
    token = {"Authorization": f"Bearer {secret}"} if (secret := get_token()) else {}
    while True:
        start = file.tell()
        headers = token | {"Accept-Encoding": "identity"}
        headers |= {"Range": f"bytes={start}-"} if start else {}
        try:
            with get_session().stream(
                "GET", url, headers=headers, timeout=PATIENCE, follow_redirects=True
            ) as response:
                if start and response.status_code == 416:  # Nothing is left to send.
                    return
                if response.status_code not in (200, 206):
                    raise OSError(f"HTTP {response.status_code}")
                if response.status_code == 200:
                    file.truncate(file.seek(0))
                file.writelines(response.iter_bytes())
            return
        except Exception:
            if file.tell() <= start:  # Another try is worth while only if this one got further.
                raise


def _snapshots(repository: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")


def _unavailable(repository: str, name: str, error: Exception) -> WeightsUnavailable:
    return WeightsUnavailable(
        f"Cannot get the weights of {repository} from the model hub: {brief(error)} Try again, or "
        f"fetch its {name} elsewhere, and name that file or its folder with --weights."
    )


FILE = "model.safetensors"
Weights = dict[str, FloatArray]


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
        return hub_file(self.repository, self.revision, name)

    def discard(self, download: Path) -> WeightsUnavailable:
        """Remove a damaged download, such as a proxy's page, so that the next try fetches anew."""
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
