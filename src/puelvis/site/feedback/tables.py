"""Reads marks, choices or clicks, finds their photos in a model, and cuts them into folds."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.core.errors import InputError, log, some
from puelvis.io.files import as_path
from puelvis.io.formats import is_frame
from puelvis.io.ids import match_id
from puelvis.io.tables import VISITOR, TableOptions, read_table
from puelvis.io.values import parse_dates
from puelvis.site.feedback.log import read_log
from puelvis.site.model.catalogue import photo_numbers
from puelvis.site.model.model import SavedModel
from puelvis.site.model.record import keys_of

Kind = Literal["marks", "choices", "impressions", "totals"]

COLUMNS: dict[Kind, tuple[str, ...]] = {
    "choices": ("winner", "loser"),
    "impressions": ("photo", "clicked"),
    "totals": ("photo", "impressions", "clicks"),
    "marks": ("photo", "rating"),
}
"""The first that a table has counts. An export of clicks may well carry a place's rating."""
_NUMBERS = ("rating", "count", "clicked", "propensity", "impressions", "clicks")
FOLDS = 5
_ITEMS_TO_FOLD = 25
_BEYOND_CHANCE = 10
_NOBODY = "anon|anonymous|guest|unknown|undefined|none|null"
"""As one user, all these visitors' clicks would be scaled down to those of one person."""
_SEED = r'"seed":("(?:[^"\\]|\\.)+"|\d+)'


@dataclass(frozen=True)
class Feedback:
    kind: Kind
    rows: pd.DataFrame
    """All have the categoricals `photo` and `user`, which is "" for nobody, and a `count`.

    Marks add the rating as `value`. Choices add the `loser`, and `photo` is the winner. Impressions
    and totals add the clicks as `value`, and perhaps `propensity`, `position`, `time`, the
    request's `seed` and the JSON of its other `options`. `for_model` adds the catalogue's numbers.
    """
    source: str = "The feedback"

    @property
    def is_clicks(self) -> bool:
        return self.kind in ("impressions", "totals")

    @property
    def unit(self) -> str:
        return "impressions" if self.is_clicks else self.kind

    @property
    def visitors(self) -> IntArray:
        """Number each row's user, or else its seed. A row with neither has -1."""
        visitor, count = np.full(len(self.rows), -1), 0
        for name in ("seed", "user"):
            if name in self.rows:
                ids = self.rows[name].cat
                codes = ids.codes.to_numpy(int)
                visitor = np.where((ids.categories == "")[codes], visitor, count + codes)
                count += len(ids.categories)
        return visitor

    def keys(self, column: str = "photo") -> IntArray:
        """Hash each row's id, as the catalogue's `key` does."""
        ids = self.rows[column].cat
        return keys_of(ids.categories)[ids.codes]

    def for_model(self, model: SavedModel) -> Self:
        """Number the photos and items as a model does, and leave out the users it has forgotten."""
        catalogue, users = model.catalogue, self.rows["user"].cat
        rows = self.where(~model.record.forgets(users.categories)[users.codes]).rows.copy(False)
        for column in rows.columns.intersection(["photo", "loser"]):
            named = rows[column].cat
            ids, codes = named.categories.to_numpy(object, copy=True), named.codes
            if (is_missing := photo_numbers(catalogue, keys_of(ids)) < 0).any():
                known = set(catalogue["photo"].tolist())
                ids[is_missing] = [match_id(text, known) for text in ids[is_missing]]
                rows[column] = pd.Categorical(ids).take(codes)
            rows[f"{column}_number"] = photo_numbers(catalogue, keys_of(ids)).astype("i4")[codes]
        items = np.append(pd.factorize(catalogue["item"])[0], -1).astype(np.int32)
        numbered = replace(self, rows=rows.assign(item_number=items[rows["photo_number"]]))
        if not numbered.is_known.any():
            raise InputError(
                f"{self.source} has no feedback on this model's photos. It names "
                f"{some(rows['photo'].cat.categories)}, and the model {some(catalogue['photo'])}."
            )
        return numbered

    @property
    def photo(self) -> IntArray:
        """Like `item` and `loser`, each row's number in the catalogue, or -1 if it lacks that."""
        return self.rows["photo_number"].to_numpy()

    @property
    def item(self) -> IntArray:
        return self.rows["item_number"].to_numpy()

    @property
    def loser(self) -> IntArray | None:
        return self.rows["loser_number"].to_numpy() if self.kind == "choices" else None

    @property
    def is_known(self) -> BoolArray:
        return (self.photo if self.loser is None else np.minimum(self.photo, self.loser)) >= 0

    def count(self, chosen: BoolArray) -> int:
        """Return how many marks, choices or impressions some rows hold."""
        return round(self.rows["count"].to_numpy()[chosen].sum(dtype=float))

    def where(self, chosen: BoolArray) -> Self:
        return self if chosen.all() else replace(self, rows=self.rows[chosen])

    def split(self) -> tuple[Self, IntArray]:
        """Return the same feedback, and a fold for each row.

        Marks of one photo stay together, as do choices of one pair, and a visitor's impressions of
        one item. A row of totals is shared out.
        """
        rng, rows = np.random.default_rng(0), self.rows
        if self.kind == "impressions":
            visitor, fold = self.visitors, rng.integers(FOLDS, size=len(rows), dtype=np.int8)
            shared = pd.util.hash_array(visitor * (self.item.max() + 1) + self.item) % FOLDS
            return self, np.where(visitor < 0, fold, shared.astype(np.int8))
        if self.kind == "totals":
            clicks, misses = (
                rng.multinomial(n.round().astype(int), np.full(FOLDS, 1 / FOLDS)).ravel()
                for n in (rows["value"], rows["count"] - rows["value"])
            )
            cells = np.flatnonzero(clicks + misses)
            shares = {"count": (clicks + misses)[cells], "value": clicks[cells]}
            return replace(self, rows=rows.iloc[cells // FOLDS].assign(**shares)), cells % FOLDS
        unit: np.ndarray
        if self.loser is not None:
            unit = self.keys() + self.keys("loser")
        else:  # By item, no pair is lost between two folds.
            unit = self.item if len(np.unique(self.item)) >= _ITEMS_TO_FOLD else self.photo
        distinct, number = np.unique(unit, return_inverse=True)
        return self, (rng.permutation(len(distinct)) % FOLDS)[number]


def read_feedback(source: Any, table_options: TableOptions | None = None) -> Feedback:
    """Read a table's file, a frame, or the folder of `serve --log`."""
    options = table_options or TableOptions()
    if isinstance(source, str | PathLike):
        source = as_path(source)
    elif not is_frame(source):
        raise InputError(f"Give the feedback as a path or a frame, not {type(source).__name__}.")
    name = str(source) if isinstance(source, Path) else "The frame"
    if isinstance(source, Path) and (source / "impressions").is_dir():
        columns = ["photo", "user", "clicked", "propensity", "position", "time", "options"]
        table = _split_seeds(read_log(source, columns))
    else:
        table = read_table(
            source,
            [],
            ["user", "count", "propensity", "position", "time", "seed", "impression"],
            options,
            one_of=list(COLUMNS.values()),
            synonyms={"user": VISITOR, "impression": ["impressionid"]},
            numeric=_NUMBERS,
            compact=True,
        )
    kinds = [kind for kind, columns in COLUMNS.items() if set(columns) <= set(table.columns)]
    if len(kinds) > 1:
        log.warning(f"{name} is read as {kinds[0]}, though it has the columns of {kinds[1]} too.")
    rows = _to_rows(_drop_blanks(table, kinds[0], name), kinds[0], name, options)
    if kinds[0] in ("impressions", "totals") and "options" not in table:
        rows = _drop_repeats(rows, table.get("impression"), name)
    del table
    pa.default_memory_pool().release_unused()  # Or a large log's text would stay, unused.
    if rows.empty:
        raise InputError(f"{name} holds no {kinds[0]}.")
    return Feedback(kinds[0], rows.reset_index(drop=True), name)


def _split_seeds(table: pd.DataFrame) -> pd.DataFrame:
    """Take the seed out of the options, since it differs among requests that are else alike."""
    texts, codes = table["options"].cat.categories, table["options"].cat.codes
    seeds = pd.Categorical(texts.str.extract(_SEED, expand=False).fillna(""))
    others = pd.Categorical(texts.str.replace(_SEED, '"seed":""', regex=True))
    return table.assign(seed=seeds.take(codes), options=others.take(codes))


def _drop_repeats(rows: pd.DataFrame, ids: pd.Series | None, source: str) -> pd.DataFrame:
    """Keep one of the rows that a table of clicks has twice, or their noise would look like a gain.

    Rows without ids may be equal by chance, so those go only if shuffling makes them far rarer.
    """
    if ids is not None and ids.nunique() > 2:  # Otherwise it is a flag.
        ids = ids.loc[rows.index].astype("category").array
        keys = pd.DataFrame({"id": ids, "photo": rows["photo"].array})
        clicked_first = np.argsort(-rows["value"].to_numpy(), kind="stable")
        is_repeat = keys.iloc[clicked_first].duplicated().sort_index().to_numpy() & (ids != "")
    elif (rows["count"] > 1).any() or ("time" in rows and (rows["time"] % 60 > 0).any()):
        rest = pd.util.hash_pandas_object(rows.drop(columns="photo"), index=False).to_numpy()
        photo = rows["photo"].cat.codes.to_numpy(np.uint64)
        is_repeat = pd.Index(rest + photo).duplicated()
        if is_repeat.any():
            by_chance = pd.Index(rest + np.random.default_rng(0).permutation(photo)).duplicated()
            is_repeat &= is_repeat.sum() > _BEYOND_CHANCE * (by_chance.sum() + 1)
    else:
        return rows
    if not is_repeat.any():
        return rows
    log.warning(f"{source}: left out {is_repeat.sum():,} rows that repeat others.")
    return rows[~is_repeat]


def _drop_blanks(table: pd.DataFrame, kind: Kind, source: str) -> pd.DataFrame:
    """Leave out the rows that say nothing. A blank click is none, as after a left join."""
    for name in {"clicked", "clicks"}.intersection(COLUMNS[kind]):
        if len(table) and table[name].isna().all():
            raise InputError(f"{source}: the column {name!r} is blank in every row. Fill it in.")
        table = table.fillna({name: 0})
    blanks = [table[n].isna() if n in _NUMBERS else table[n] == "" for n in COLUMNS[kind]]
    if not (is_blank := np.logical_or.reduce(blanks)).any():
        return table
    log.warning(
        f"{source}, {table.index.name} {table.index[is_blank][0]}: left out {is_blank.sum():,} "
        f"rows with a blank among {some(COLUMNS[kind])}."
    )
    return table[~is_blank]


def _to_rows(table: pd.DataFrame, kind: Kind, source: str, options: TableOptions) -> pd.DataFrame:
    def checked(name: str, low: float, high: float | FloatArray, rule: str) -> pd.Series:
        values = table[name]
        if len(wrong := values[(values < low) | (values > high)]):
            raise InputError(
                f"{source}, {table.index.name or 'row'} {wrong.index[0]}: {name} is "
                f"{wrong.iloc[0]:g}, and must be {rule}."
            )
        return values

    one = np.float32(1)
    photo = table["winner" if kind == "choices" else "photo"].astype("category")
    rows = pd.DataFrame({"photo": photo, "count": one})
    nobody = pd.Categorical.from_codes(np.zeros(len(rows), np.int8), pd.Index([""], dtype="str"))
    rows["user"] = table["user"].astype("category") if "user" in table else nobody
    if kind == "marks":
        return rows.assign(value=checked("rating", -1e15, 1e15, "an ordinary number"))
    if kind == "choices":
        count = checked("count", 0, 1e15, "0 or more").fillna(1) if "count" in table else one
        rows = rows.assign(loser=table["loser"].astype("category"), count=count)
        differ = table["winner"].astype("str") != table["loser"].astype("str")
        return rows[(rows["count"] > 0) & differ]
    users = rows["user"].cat
    if (is_nobody := users.categories.str.fullmatch(_NOBODY, case=False)).any():
        rows["user"] = pd.Categorical(users.categories.where(~is_nobody, "")).take(users.codes)
    if "position" in table:
        rows["position"] = pd.factorize(table["position"], use_na_sentinel=False)[0].astype("i4")
    for name in table.columns.intersection(["options", "seed"]):
        rows[name] = table[name].astype("category")
    if "time" in table:
        rows["time"] = _seconds(table["time"], source, options)
    if kind == "totals":
        rows["count"] = checked("impressions", 0, 1e15, "0 or more")
        rows["value"] = checked("clicks", 0, rows["count"], "from 0 to the row's impressions")
        return rows[rows["count"] > 0]
    rows["value"] = checked("clicked", 0, 1, "0 or 1").astype(np.float32)
    if "propensity" in table and table["propensity"].notna().any():
        rows["propensity"] = checked("propensity", 1e-12, 1 + 1e-6, "above 0 and at most 1")
    return rows


def _seconds(times: pd.Series, source: str, options: TableOptions) -> pd.Series:
    if times.dtype == "str":
        if (times == "").all():
            return pd.Series(np.nan, times.index)
        times = parse_dates(times, options.date_order, source)
    return (times.dt.tz_localize(None) - pd.Timestamp(0)).dt.total_seconds()
