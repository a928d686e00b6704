"""The two layouts in which the TripAdvisor cities were published."""

from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, Groups
from puelvis.core.errors import InputError, log, some
from puelvis.data.cities import prepared_folders, raw_files
from puelvis.data.features import check_matrix
from puelvis.data.negatives import Negatives, deal
from puelvis.data.triads import check_repeats
from puelvis.io.ids import IDS, clean_ids, column_as_text
from puelvis.io.unpickle import unpickle, unpickle_table

_COLUMNS = {"id_user": "user", "id_restaurant": "item", "id_img": "photo"}


def _only(found: list[Path], folder: Path) -> Path | None:
    if len(found) > 1:
        cities = some(str(path.relative_to(folder)) for path in found)
        raise InputError(f"{folder} holds several cities ({cities}). Name one city's folder.")
    return found[0] if found else None


def find_prepared(folder: Path) -> Path | None:
    return _only(prepared_folders(folder), folder)


def find_raw(source: Path) -> Path | None:
    return _only(raw_files(source), source)


def read_prepared(folder: Path) -> tuple[pd.DataFrame, FloatArray]:
    """Return the triads with their published `split` and their `row` of the matrix, and it."""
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

    vectors = unpickle(folder / "IMG_VEC")
    matrix = check_matrix(np.asarray(vectors), folder / "IMG_VEC")
    if len(outside := table["row"][~table["row"].between(0, len(matrix) - 1)]):
        raise InputError(
            f"{folder / 'IMG_VEC'} has {len(matrix):,} rows, but the tables name id_img "
            f"{outside.iloc[0]}. Download the city again."
        )
    return table, matrix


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
    try:
        rows = table[list(_COLUMNS)].astype("int64").rename(columns=_COLUMNS)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} has an id that is blank or no whole number.") from error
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
