"""Reads the cities in both published layouts, and runs nothing that their pickles name."""

import codecs
import pickle
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from puelvis.core.arrays import Groups
from puelvis.core.errors import InputError, as_input_error, log, some
from puelvis.data import cities
from puelvis.data.cities import Negatives, deal, prepared_folders, raw_files
from puelvis.data.dataset import Dataset
from puelvis.data.features import check_matrix
from puelvis.data.triads import check_repeats
from puelvis.io.ids import IDS, clean_ids, column_as_text

_COLUMNS = {"id_user": "user", "id_restaurant": "item", "id_img": "photo"}


def _only(found: list[Path], folder: Path) -> Path | None:
    if len(found) > 1:
        names = some(str(path.relative_to(folder)) for path in found)
        raise InputError(f"{folder} holds several cities ({names}). Name one city's folder.")
    return found[0] if found else None


def find_prepared(folder: Path) -> Path | None:
    return _only(prepared_folders(folder), folder)


def find_raw(source: Path) -> Path | None:
    return _only(raw_files(source), source)


def load_prepared(folder: Path) -> Dataset:
    """Open a city with its published split, vectors and negatives."""
    train = _positives(_rows(folder / "TRAIN_IMG", "take"))
    train_dev = _positives(_rows(folder / "TRAIN_DEV_IMG", "take"))
    dev, test = _held_out(folder / "DEV_IMG", train), _held_out(folder / "TEST_IMG", train_dev)
    # Validation is whatever train + validation adds to train, which DEV_IMG also lists.
    later = pd.concat([train_dev, dev]).assign(split="validation")
    table = pd.concat([train.assign(split="train"), later]).drop_duplicates(IDS)
    table = pd.concat([table, test.assign(split="test")]).sort_values("photo", ignore_index=True)
    table = table.assign(row=table["photo"]).astype(dict.fromkeys(IDS, "str"))
    check_repeats(table, folder)
    table["photo"] = _urls(folder, table["row"]).fillna(table["photo"])

    matrix = check_matrix(np.asarray(unpickle(folder / "IMG_VEC")), folder / "IMG_VEC")
    if len(outside := table["row"][~table["row"].between(0, len(matrix) - 1)]):
        raise InputError(
            f"{folder / 'IMG_VEC'} has {len(matrix):,} rows, but the tables name id_img "
            f"{outside.iloc[0]}. Download the city again."
        )
    photos = table.drop_duplicates("photo").sort_values("photo")
    ids, images = pd.Index(photos["photo"]), pd.Index(photos["row"])
    return Dataset.build(
        table,
        matrix,
        folder / "IMG_VEC",
        name=cities.city_name(folder),
        folder=folder,
        origin="published",
        encoder=cities.ENCODER,
        read_negatives=partial(read_negatives, folder.absolute(), ids, images),
    )


def read_negatives(folder: Path, photo_ids: pd.Index, images: pd.Index) -> Negatives:
    """Return the files' own negatives of these photos, whose id_img are `images`."""

    def of_phase(path: Path) -> Groups:
        rows = _rows(path, "take")
        photo = images.get_indexer(rows["photo"]).astype(np.int32)
        if len(unknown := rows["photo"][photo < 0]):
            raise InputError(
                f"{path} has the negative id_img {unknown.iloc[0]}, which is nobody's photo. "
                "Download the city again."
            )
        user = pd.factorize(rows["user"])[0].astype(np.int32)
        return deal(user, photo, rows["positive"].to_numpy(), len(images))

    return Negatives(photo_ids, of_phase(folder / "TRAIN_IMG"), of_phase(folder / "TRAIN_DEV_IMG"))


def _rows(path: Path, marker: str) -> pd.DataFrame:
    """Return a table's user, item and photo, whether the row is `positive`, and any id_test."""
    table = unpickle_table(path, [*_COLUMNS, marker])
    with as_input_error((ValueError, TypeError), f"{path} has an id that is no whole number"):
        rows = table[list(_COLUMNS)].astype("int64").rename(columns=_COLUMNS)
    rows["positive"] = table[marker].to_numpy() == 1
    if "id_test" in table:
        rows["id_test"] = table["id_test"].to_numpy()
    return rows


def _positives(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.loc[rows["positive"].to_numpy(), IDS].drop_duplicates()


def _held_out(path: Path, train: pd.DataFrame) -> pd.DataFrame:
    """Return the held-out triads, and warn if the file's cases are not those that we rank."""
    rows = _rows(path, "is_dev")
    if "id_test" in rows:
        cases = rows[rows["positive"]]
        if lost := rows["id_test"].nunique() - cases["id_test"].nunique():
            log.warning(f"{path}: {lost:,} cases lack their held-out photo. Download it again.")
        listed = cases["id_test"].map(rows.loc[~rows["positive"], "id_test"].value_counts())
        listed = listed.fillna(0).to_numpy(int) + 1
        ours = cases["item"].map(train["item"].value_counts()).fillna(0).to_numpy(int) + 1
        if len(odd := np.flatnonzero(listed != ours)):
            log.warning(
                f"{path}: {len(odd):,} of {len(cases):,} cases list other candidates than their "
                f"item's training photos (id_test {cases['id_test'].iloc[odd[0]]} has "
                f"{listed[odd[0]]}, not {ours[odd[0]]}). We rank all those photos, so the figures "
                "will not compare with ones from this file. If it is damaged, download it again."
            )
    return _positives(rows)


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
    reviews = _latest_visits(unpickle_table(path, ["userId", "restaurantId", "images"]), path)
    reviews = reviews.explode("images", ignore_index=True).dropna(subset="images")
    reviews["photo"] = [
        image.get("image_url_lowres") if isinstance(image, dict) else None
        for image in reviews["images"]
    ]
    names = {"userId": "user", "restaurantId": "item", "photo": "photo", "date": "date"}
    table = pd.DataFrame({names[n]: column_as_text(reviews[n]) for n in names if n in reviews})
    for name in IDS:
        table[name] = clean_ids(table[name].rename_axis("photo"), path)
    usable = table[(table[IDS] != "").all(axis="columns")].drop_duplicates(IDS)
    # A URL under two authors or items belongs to neither with any certainty.
    usable = usable.drop_duplicates("photo", keep=False)
    if len(usable) < len(table):
        log.warning(
            f"{path}: left out {len(table) - len(usable):,} photos that are repeated, or lack a "
            "user, an item or a URL."
        )
    if usable.empty:
        raise InputError(f"{path} holds no review with a photo.")
    return usable


def _latest_visits(reviews: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Keep a user's review of a restaurant with the highest reviewId, as the authors do."""
    reviews = reviews.reset_index(drop=True)
    if "reviewId" not in reviews:
        return reviews
    order = pd.to_numeric(reviews["reviewId"], errors="coerce")
    visits = reviews.loc[order.sort_values(kind="stable", na_position="first").index]
    earlier = visits.index[visits.duplicated(["userId", "restaurantId"], keep="last")]
    if len(earlier):
        log.info(f"{path}: left out {len(earlier):,} reviews that a later visit replaced.")
    return reviews.drop(earlier)


# What a pickle may name, by today's module. Modules inside NumPy and pandas have moved since 2019,
# so only the package and the name count.
_ALLOWED = {
    "builtins": "slice bytes bytearray",
    "datetime": "date datetime timedelta timezone",
    "functools": "partial",  # It can bind only what is listed here.
    "numpy": "dtype ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy._core.numeric": "_frombuffer",
    "pandas": "DataFrame Series Index RangeIndex DatetimeIndex Categorical Timestamp NA "
    "CategoricalDtype DatetimeTZDtype StringDtype BooleanDtype Float32Dtype Float64Dtype "
    "Int8Dtype Int16Dtype Int32Dtype Int64Dtype UInt8Dtype UInt16Dtype UInt32Dtype UInt64Dtype",
    "pandas.arrays": "DatetimeArray TimedeltaArray StringArray ArrowStringArray BooleanArray "
    "IntegerArray FloatingArray",
    "pandas._libs.arrays": "__pyx_unpickle_NDArrayBacked",
    "pandas._libs.internals": "_unpickle_block",
    "pandas._libs.tslibs.timestamps": "_unpickle_timestamp",
    "pandas.core.indexes.base": "_new_Index",
    "pandas.core.indexes.datetimes": "_new_DatetimeIndex",
    "pandas.core.internals.managers": "BlockManager SingleBlockManager",
    "pyarrow.lib": "py_buffer type_for_alias",
    "zoneinfo": "ZoneInfo",
}
_HOMES = {
    (module.partition(".")[0], name): module
    for module, names in _ALLOWED.items()
    for name in names.split()
}


def _latin1(text: str, encoding: str) -> bytes:
    """Stand in for codecs.encode, with which protocol 2 spells bytes."""
    if encoding != "latin1":
        raise pickle.UnpicklingError(f"bytes spelt in {encoding}")
    return codecs.encode(text, "latin1")


def _zone_reader(owner: object, name: str) -> Callable[..., ZoneInfo]:
    """Stand in for getattr, by which a time zone finds its reader."""
    if owner is not ZoneInfo or name != "_unpickle":
        raise InputError(f"it asks for the attribute {name}, which is no part of a table")
    return _zone


def _zone(name: str = "UTC", *_: object) -> ZoneInfo:
    return ZoneInfo(name)


def _block(values: Any, placement: Any, ndim: int) -> Any:
    """Stand in for pandas 1.3's new_block, which took a bare slice."""
    return import_module("pandas._libs.internals")._unpickle_block(values, placement, ndim)


def _arrow_array(parts: object) -> Any:
    """Check what pyarrow would trust: offsets that lead outside their buffer."""
    array = import_module("pyarrow.lib")._restore_array(parts)
    array.validate(full=True)
    return array


_STAND_INS = {
    ("_codecs", "encode"): _latin1,
    ("builtins", "getattr"): _zone_reader,
    ("pandas", "new_block"): _block,
    ("pandas", "_nat_unpickle"): lambda *_: pd.NaT,
    ("pandas", "__nat_unpickle"): lambda *_: pd.NaT,
    ("pandas", "Int64Index"): pd.Index,
    ("pandas", "UInt64Index"): pd.Index,
    ("pandas", "Float64Index"): pd.Index,
    ("pyarrow", "_restore_array"): _arrow_array,
    ("pytz", "_UTC"): _zone,
    ("pytz", "_p"): _zone,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = "builtins" if module == "__builtin__" else module.partition(".")[0], name
        if key in _STAND_INS:
            return _STAND_INS[key]
        if key in _HOMES:
            return getattr(import_module(_HOMES[key]), name)
        raise InputError(f"it names {module}.{name}, which is no part of a table or an array")


def unpickle(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Download the city again.")
    damage = as_input_error(Exception, f"{path} is damaged or no pickle", "Download it again.")
    with damage, path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            return _Unpickler(file, encoding="latin1").load()
        except InputError as error:
            raise InputError(f"Refused to open {path}: {error}. Nothing in it was run.") from error


def unpickle_table(path: Path, columns: list[str]) -> pd.DataFrame:
    table = unpickle(path)
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{path} holds a {type(table).__name__}, not a table.")
    if missing := np.setdiff1d(columns, table.columns.astype(str)).tolist():
        raise InputError(f"{path} has no column {missing[0]!r}.")
    return table
