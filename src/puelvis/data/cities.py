"""The paper's six TripAdvisor cities, as published (arXiv 2407.06740v1), and their folders."""

import os
from pathlib import Path
from typing import NamedTuple

FEATURE_WIDTH = 1536
ENCODER = "inception_resnet_v2.tf_in1k"
SEARCH_CITY = "barcelona"
WHERE_TO_GET = (
    "The prepared cities, with the paper's vectors and split, are at "
    "https://www.aic.uniovi.es/downloadables/ELVis/: unzip each under data/. The raw reviews, "
    "which need `puelvis import` and `puelvis embed`, are at https://zenodo.org/record/5644892."
)
PREPARED = "data_10+10"
"""The folder of a prepared city's pickles."""


class Counts(NamedTuple):
    users: int
    items: int
    photos: int
    test_users: int
    test_photos: int


CITIES = {
    "gijon": Counts(5_139, 598, 18_679, 1_023, 2_377),
    "barcelona": Counts(33_537, 5_881, 150_416, 8_697, 19_742),
    "madrid": Counts(43_628, 6_810, 203_905, 11_874, 27_142),
    "newyork": Counts(61_019, 7_588, 231_141, 16_842, 34_826),
    "paris": Counts(61_391, 11_982, 251_636, 15_242, 32_048),
    "london": Counts(134_816, 13_888, 479_798, 30_393, 63_442),
}


def city_name(folder: Path) -> str:
    """Name a city after its folder, or the one above where that is part of the layout."""
    folder = Path(os.path.normpath(folder.absolute()))  # A link keeps its own name.
    while folder.name in (PREPARED, "IMGMODEL"):
        folder = folder.parent
    name = folder.name.removeprefix("tripadimgrest_elvis_").removeprefix("tripadimgrest_raw_")
    return "newyork" if name == "newyorkcity" else name


def prepared_folders(folder: Path) -> list[Path]:
    """Return the folders of pickles in, or just below, a city's folder."""
    if folder.resolve().name == PREPARED:
        return [folder]
    patterns = (PREPARED, f"*/{PREPARED}", f"*/IMGMODEL/{PREPARED}")
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), [])


def raw_files(source: Path) -> list[Path]:
    """Return the pickles of reviews in, or just below, a city's folder."""
    if source.is_file():
        return [source] if source.suffix == ".pkl" else []
    pickles = sorted([*source.glob("*.pkl"), *source.glob("*/*.pkl")])
    reviews = [path for path in pickles if path.stem == "reviews"]
    cities = {*CITIES, "newyorkcity"}
    return reviews or [path for path in pickles if path.stem in {*cities, city_name(path.parent)}]
