"""Finds the cities that a search or a benchmark runs on."""

import logging
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from puelvis.core.errors import InputError, unknown_name
from puelvis.data.cities import CITIES, WHERE_TO_GET
from puelvis.data.folder import is_dataset
from puelvis.data.synthetic import sample_city
from puelvis.data.tripadvisor import city_name
from puelvis.io.files import home

log = logging.getLogger(__name__)

DEFAULT_FOLDER = Path("data")


def find_cities(
    data_dir: Path | None, names: Sequence[str] = (), *, samples: bool = False
) -> dict[str, Path]:
    """Return the named cities, or all; the sample cities where the user has none."""
    folder = data_dir or DEFAULT_FOLDER
    if samples and data_dir:
        raise InputError("Give --samples or --data-dir, not both.")
    found: dict[str, Path] = {}
    for path in [] if samples else filter(is_dataset, sorted(folder.glob("[!.]*"))):
        if (name := city_name(path)) in found:
            raise InputError(f"Both {found[name]} and {path} are the city {name}. Keep one.")
        found[name] = path
    if not found and data_dir:
        hint = " It is a dataset itself: name the folder above it." if is_dataset(folder) else ""
        raise InputError(f"{folder} holds no dataset folder.{hint or ' ' + WHERE_TO_GET}")
    available = found or CITIES
    for name in names:
        if name not in available:
            where = f"in {folder}" if found else "among the synthetic samples"
            raise unknown_name(f"city {where}:", name, available)
    papers_first = [*(name for name in CITIES if name in available), *available]
    chosen = dict.fromkeys(names or papers_first)
    if found:
        return {name: found[name] for name in chosen}
    why = "" if samples else f"There is no city under {folder}/. "
    log.warning(f"{why}This runs on small synthetic cities. {WHERE_TO_GET}")
    with FileLock(home() / ".synthetic.lock"):
        return {name: sample_city(home() / "synthetic", name) for name in chosen}
