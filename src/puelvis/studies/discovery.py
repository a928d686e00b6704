"""Finds the cities that a search or a benchmark runs on."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from filelock import FileLock

from puelvis.core.errors import InputError, log, unknown_name
from puelvis.data.cities import CITIES, WHERE_TO_GET, city_name
from puelvis.data.dataset import Dataset
from puelvis.data.folder import is_dataset
from puelvis.data.synthetic import sample_city
from puelvis.io.files import as_path, home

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
    sources: Sequence[Source] = (),
    data_dir: Path | None = None,
    *,
    samples: bool = False,
    scratch: Path | None = None,
) -> Cities:
    """Name each dataset and path, and look the other entries up under `data_dir`. None means all.

    The samples stand in where that has no city. They are written to `scratch`, or under mlruns/.
    """
    if samples and data_dir:
        raise InputError("Give --samples or --data-dir, not both.")
    folder = data_dir or DEFAULT_FOLDER
    known = {} if samples else _cities_in(folder)
    broken = {} if samples else _left_out(folder)
    left_out = [] if sources else list(broken.values())

    def is_name(source: str | Path) -> bool:
        if not sources or source in (CITIES if samples else known):
            return True
        return isinstance(source, str) and not as_path(source).exists()

    named: list[tuple[str, Dataset | Path]] = []
    looked_up = []
    for source in sources or list(known or CITIES):
        if isinstance(source, Dataset):
            named.append((source.name, source))
        elif sources and source in broken:
            raise InputError(broken[str(source)])
        elif is_name(source):
            looked_up.append(str(source))
            named.append((str(source), _look_up(str(source), known, data_dir, scratch)))
        elif not is_dataset(path := as_path(source)) and _cities_in(path):
            named += _cities_in(path).items()
            left_out += _left_out(path).values()
        else:
            named.append((city_name(path.parent if path.is_file() else path), path))

    for reason in left_out:
        log.warning(reason)
    found = _by_name(named)
    keywords: dict[str, Any] = {}
    keywords["cities"] = [name if name in looked_up else _place(found[name]) for name in found]
    if looked_up and known:
        keywords["data_dir"] = str(folder.absolute())
    elif looked_up:
        keywords["samples"] = True
        why = "" if samples else f"There is no city under {folder}/. "
        log.warning(f"{why}This runs on small synthetic cities. {WHERE_TO_GET}")
    return Cities(found, left_out, keywords)


def _look_up(
    name: str, known: dict[str, Path], data_dir: Path | None, scratch: Path | None
) -> Path:
    folder = data_dir or DEFAULT_FOLDER
    if name in known:
        return known[name]
    if data_dir and not known:
        hint = "It is a dataset itself: name the folder above it." if is_dataset(folder) else ""
        raise InputError(f"{folder} holds no dataset folder. {hint or WHERE_TO_GET}")
    if known or name not in CITIES:
        where = f"in {folder}" if known else "among the synthetic samples"
        raise unknown_name(f"city {where}:", name, known or CITIES)
    scratch = scratch or home()
    with FileLock(scratch / ".synthetic.lock"):
        return sample_city(scratch / "synthetic", name)


def _place(source: Dataset | Path) -> str:
    """A dataset that lies only in memory has just its name."""
    if isinstance(source, Dataset):
        return str(source.folder.absolute()) if source.folder else source.name
    return str(source.absolute())


def _left_out(folder: Path) -> dict[str, str]:
    """Say which entries of a folder look like cities and are none."""
    reasons = {}
    for path in sorted(folder.glob("[!.]*")):
        if not (is_dataset(path) or path.is_file()):
            what = "holds no triads table" if path.is_dir() else "is a link that leads nowhere"
            reasons[city_name(path)] = f"{path} {what}, so it cannot be used as a city."
    return reasons


def _cities_in(folder: Path) -> dict[str, Path]:
    """The paper's cities come first, in its order."""
    paths = (path for path in sorted(folder.glob("[!.]*")) if is_dataset(path))
    found = _by_name((city_name(path), path) for path in paths)
    return {name: found[name] for name in [*CITIES, *found] if name in found}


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
