"""Finds the cities that a search or a benchmark runs on."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from filelock import FileLock

from puelvis.core.errors import InputError, unknown_name
from puelvis.data.cities import CITIES, WHERE_TO_GET, city_name
from puelvis.data.dataset import Dataset
from puelvis.data.folder import is_dataset
from puelvis.data.synthetic import sample_city
from puelvis.io.files import as_path, home

log = logging.getLogger(__name__)

DEFAULT_FOLDER = Path("data")
Source = Dataset | str | Path
"""A dataset, its folder or table, or the name of a city."""
Found = TypeVar("Found", bound=Dataset | Path)


class Cities(NamedTuple):
    sources: dict[str, Dataset | Path]
    left_out: list[str]
    """Why some entries of a folder of cities were not used."""
    keywords: dict[str, Any]
    """What finds the same cities from any working folder."""


def find_cities(
    data_dir: Path | None,
    names: Sequence[str] = (),
    *,
    samples: bool = False,
    scratch: Path | None = None,
) -> dict[str, Path]:
    """Return the named cities, or all; the sample cities where the user has none.

    The samples are written into `scratch`, or else kept under mlruns/.
    """
    folder = data_dir or DEFAULT_FOLDER
    if samples and data_dir:
        raise InputError("Give --samples or --data-dir, not both.")
    found = {} if samples else _cities_in(folder)
    for reason in [] if samples else _left_out(folder, names):
        if names:
            raise InputError(reason)
        log.warning(reason)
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
    scratch = scratch or home()
    with FileLock(scratch / ".synthetic.lock"):
        return {name: sample_city(scratch / "synthetic", name) for name in chosen}


def find_sources(
    sources: Sequence[Source], data_dir: Path | None, *, samples: bool, scratch: Path | None
) -> Cities:
    """Name each dataset and path, and look the other entries up as cities. No entry means all."""
    folder = data_dir or DEFAULT_FOLDER
    known = CITIES if samples else _cities_in(folder)
    unused = [] if sources or samples else _left_out(folder)
    paths = {
        source: as_path(source)
        for source in sources
        if isinstance(source, Path)
        or (isinstance(source, str) and source not in known and as_path(source).exists())
    }
    names = [source for source in sources if isinstance(source, str) and source not in paths]
    is_asked = names or not sources
    cities = find_cities(data_dir, names, samples=samples, scratch=scratch) if is_asked else {}

    named: list[tuple[str, Dataset | Path]] = []
    for source in sources or list(cities):
        if isinstance(source, Dataset):
            named.append((source.name, source))
        elif source not in paths:
            named.append((str(source), cities[str(source)]))
        elif (path := paths[source]).is_file():
            named.append((city_name(path.parent), path))
        elif not is_dataset(path) and _cities_in(path):
            named += find_cities(path).items()
            unused += _left_out(path)
        else:
            named.append((city_name(path), path))

    found = _by_name(named)
    keywords: dict[str, Any] = {
        "cities": [n if n in cities else _place(s) for n, s in found.items()]
    }
    if cities:
        keywords |= (
            {"data_dir": str(folder.absolute())} if known and not samples else {"samples": True}
        )
    return Cities(found, unused, keywords)


def _place(source: Dataset | Path) -> str:
    """A dataset that lies only in memory has just its name."""
    if isinstance(source, Dataset):
        return str(source.folder.absolute()) if source.folder else source.name
    return str(source.absolute())


def _left_out(folder: Path, names: Sequence[str] = ()) -> list[str]:
    """Say which entries of a folder, or of those named, look like cities and are none."""
    reasons = []
    for path in sorted(folder.glob("[!.]*")):
        if is_dataset(path) or path.is_file() or (names and city_name(path) not in names):
            continue
        what = "holds no triads table" if path.is_dir() else "is a link that leads nowhere"
        reasons.append(f"{path} {what}, so it cannot be used as a city.")
    return reasons


def _cities_in(folder: Path) -> dict[str, Path]:
    return _by_name(
        (city_name(path), path) for path in sorted(folder.glob("[!.]*")) if is_dataset(path)
    )


def _by_name(named: Iterable[tuple[str, Found]]) -> dict[str, Found]:
    found: dict[str, Found] = {}
    for name, source in named:
        first = found.setdefault(name, source)
        if isinstance(first, Path) and isinstance(source, Path):
            if first != source:
                raise InputError(f"Both {first} and {source} are the city {name}. Keep one.")
        elif first is not source:
            raise InputError(f"Two datasets are named {name!r}. Give each a `name` of its own.")
    return found
