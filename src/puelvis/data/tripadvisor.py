"""The two layouts in which the TripAdvisor cities were published."""

import logging
import os
from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError, some
from puelvis.data.features import check_matrix
from puelvis.data.triads import IDS, check_repeats
from puelvis.io.unpickle import unpickle, unpickle_table

log = logging.getLogger(__name__)

_PREPARED = "data_10+10"
_COLUMNS = {"id_user": "user", "id_restaurant": "item", "id_img": "photo"}


def _only(found: list[Path], folder: Path) -> Path | None:
    if len(found) > 1:
        cities = some(str(path.relative_to(folder)) for path in found)
        raise InputError(f"{folder} holds several cities ({cities}). Name one city's folder.")
    return found[0] if found else None


def find_prepared(folder: Path) -> Path | None:
    """Return the folder of pickles in, or just below, a city's folder."""
    if folder.resolve().name == _PREPARED:
        return folder
    for pattern in (_PREPARED, f"*/{_PREPARED}", f"*/IMGMODEL/{_PREPARED}"):
        if found := _only(sorted(folder.glob(pattern)), folder):
            return found
    return None


def find_raw(source: Path) -> Path | None:
    if source.is_file():
        return source if source.suffix == ".pkl" else None
    return _only([*source.glob("reviews.pkl"), *source.glob("*/reviews.pkl")], source)


def city_name(folder: Path) -> str:
    """Name a city after its folder, or the one above where that is part of the layout."""
    folder = Path(os.path.normpath(folder.absolute()))  # A link keeps its own name.
    while folder.name in (_PREPARED, "IMGMODEL"):
        folder = folder.parent
    return folder.name.removeprefix("tripadimgrest_elvis_")


def read_prepared(folder: Path) -> tuple[pd.DataFrame, FloatArray]:
    """Return the triads with their published `split` and their `row` of the matrix, and it."""
    train = _positives(folder / "TRAIN_IMG", "take")
    # Validation is whatever train + validation adds to train, which DEV_IMG also lists.
    later = pd.concat(
        [_positives(folder / "TRAIN_DEV_IMG", "take"), _positives(folder / "DEV_IMG", "is_dev")]
    )
    table = pd.concat([train.assign(split="train"), later.assign(split="validation")])
    test = _positives(folder / "TEST_IMG", "is_dev").assign(split="test")
    table = pd.concat([table.drop_duplicates(IDS), test]).sort_values("photo", ignore_index=True)
    table = table.assign(row=table["photo"]).astype(dict.fromkeys(IDS, "str"))
    check_repeats(table, folder)
    table["photo"] = _urls(folder, table["row"]).fillna(table["photo"])

    vectors = unpickle(folder / "IMG_VEC")
    matrix = check_matrix(np.asarray(vectors), folder / "IMG_VEC")
    if len(outside := table["row"][~table["row"].between(0, len(matrix) - 1)]):
        raise InputError(
            f"{folder / 'IMG_VEC'} has {len(matrix):,} rows, but the tables name id_img "
            f"{outside.iloc[0]}. Download the city again."
        )
    return table, matrix


def _positives(path: Path, marker: str) -> pd.DataFrame:
    table = unpickle_table(path, [*_COLUMNS, marker])
    triads = table.loc[table[marker].to_numpy() == 1, list(_COLUMNS)].drop_duplicates()
    try:
        return triads.astype("int64").rename(columns=_COLUMNS)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} has an id that is blank or no whole number.") from error


def _urls(folder: Path, images: pd.Series) -> pd.Series:
    """Return each photo's URL, where it has one that no other photo shares."""
    urls = pd.Series(dtype="str")
    if (folder / "URLS").exists():
        listed = unpickle_table(folder / "URLS", ["id_img", "url"]).dropna(subset=["id_img", "url"])
        listed = listed.drop_duplicates("id_img").drop_duplicates("url", keep=False)
        urls = pd.Series(listed["url"].to_numpy(), listed["id_img"].astype("int64"), dtype="str")
    return images.map(urls).astype("str")


def read_raw(path: Path) -> pd.DataFrame:
    """Return the triads of the raw release, whose photos are URLs."""
    reviews = unpickle_table(path, ["userId", "restaurantId", "images"])
    reviews = reviews.explode("images", ignore_index=True).dropna(subset="images")
    names = {"userId": "user", "restaurantId": "item", "date": "date"}
    table = reviews[reviews.columns.intersection(names)].rename(columns=names)
    table["photo"] = reviews["images"].astype(object).str.get("image_url_lowres")
    usable = table.dropna(subset=IDS).convert_dtypes().astype("str").drop_duplicates(IDS)
    # A URL under two authors or items belongs to neither with any certainty.
    usable = usable.drop_duplicates("photo", keep=False)
    if len(usable) < len(table):
        log.warning(
            f"{path}: left out {len(table) - len(usable):,} photos that are repeated, or lack a "
            "user, an item or a URL."
        )
    if usable.empty:
        raise InputError(f"{path} holds no review with a photo.")
    return usable[[*IDS, *usable.columns.intersection(["date"])]]
