"""Files from the model hub, kept in its usual cache.

`hf_hub_download` retries for minutes where the hub hangs, and for ever where a proxy cuts each
answer short. So files are streamed through the library's own client, with our limits.
"""

import logging
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from puelvis.core.errors import InputError, brief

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
