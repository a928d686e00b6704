"""Tables of pairs, whose columns may hold each pair's own options, and tables of picks."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args, get_origin

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, IntArray
from puelvis.core.errors import InputError
from puelvis.data.credits import credits_in
from puelvis.io.files import as_path
from puelvis.io.ids import column_as_text
from puelvis.io.tables import TableOptions, read_table
from puelvis.io.values import blanks, split_list, truth
from puelvis.site.picks.index import Index
from puelvis.site.picks.pipeline import STATUSES, Picking, PickLists, Pipeline
from puelvis.site.picks.request import Request

_NONE = np.array(None)
_OPTIONAL = {
    "propensity": float,
    "match": float,
    "width": "Int32",
    "height": "Int32",
    "crop": object,
    "caption": "str",
}


def read_pairs(source: Any, table_options: TableOptions) -> pd.DataFrame:
    """A blank user is a visitor without an account. A column may hold each pair's own option."""
    source = as_path(source) if isinstance(source, str) else source
    return read_table(source, ["user", "item"], ["k", *Picking.model_fields], table_options)


def requests_of(pairs: pd.DataFrame, request: Request, pipeline: Pipeline) -> list[Request]:
    """Return each row's request, or just one where no row has options of its own."""
    fields, index = pipeline.options.model_fields, pipeline.index
    if not (names := [name for name in ("k", *fields) if name in pairs]) or pairs.empty:
        return [request]

    def reader(name: str) -> Callable[[str], Any]:
        kind = int if name == "k" else fields[name].annotation
        kinds = {get_origin(each) or each for each in (kind, *get_args(kind))}
        if list in kinds:
            return lambda text: _parse_list(text, index)
        if bool in kinds:
            return lambda text: text if truth(text) is None else truth(text)
        return _parse_number if kinds & {int, float} else str

    texts = pd.DataFrame({name: _as_texts(pairs[name]) for name in names})
    numbers, distinct = pd.MultiIndex.from_frame(texts).factorize()
    readers, requests = [reader(name) for name in names], list[Request]()
    for row in distinct:
        own = {n: read(text) for n, read, text in zip(names, readers, row, strict=True) if text}
        try:
            requests.append(request.with_options(own))
        except InputError as error:
            place = pairs.index[np.argmax(numbers == len(requests))]
            raise InputError(f"The pairs, {pairs.index.name or 'row'} {place}: {error}") from error
    return requests if len(requests) == 1 else [requests[number] for number in numbers.tolist()]


def _as_texts(column: pd.Series) -> pd.Series:
    texts = column_as_text(column.reset_index(drop=True))
    return texts.mask(blanks(texts), "")


def _parse_list(text: str, index: Index) -> list[Any]:
    """An id may itself hold a comma or a bar."""
    is_one_id = max(index.item_number(text), index.photo_number(text)) >= 0
    return [text] if is_one_id else split_list(text)


def _parse_number(text: str) -> object:
    with suppress(ValueError):
        number = float(text.replace(",", "."))
        return int(number) if number.is_integer() else number
    return text


def picks_table(ids: pd.DataFrame, lists: PickLists, pipeline: Pipeline) -> pd.DataFrame:
    """Give each pick a row. A pair without picks keeps one."""
    every, names = lists.picks["photo"], pipeline.model.catalogue["photo"].array
    pair, place = np.nonzero((every >= 0) | (np.arange(every.shape[1]) == 0))
    picks = {name: column[pair, place] for name, column in lists.picks.items()}
    is_found = picks["photo"] >= 0
    further = {
        name: pd.array(np.where(is_found, picks.get(name, _NONE), _NONE), dtype=kind)
        for name, kind in _OPTIONAL.items()
    }
    return ids.iloc[pair].assign(
        rank=pd.arrays.IntegerArray(place + 1, mask=~is_found),
        photo=names.take(picks["photo"], allow_fill=True),
        score=np.where(is_found, picks["score"], np.nan),
        personalised=lists.is_personal[pair] & is_found,
        reason=names.take(picks["reason"], allow_fill=True),
        status=pd.array(STATUSES, dtype="str").take(lists.status[pair]),
        **_reason_columns(picks["explanation"], is_found),
        **further,
        **_credits(pipeline.index, picks["photo"]),
    )


def _reason_columns(explanations: np.ndarray, is_found: BoolArray) -> dict[str, Any]:
    """Spell out each distinct explanation once. Most picks share theirs with many others."""
    found = explanations[is_found]
    which = np.full(len(explanations), -1)
    addresses = np.fromiter(map(id, found), np.int64, len(found))
    _, firsts, which[is_found] = np.unique(addresses, return_index=True, return_inverse=True)
    distinct = found[firsts]
    data = [json.dumps([r.data for r in each.reasons], ensure_ascii=False) for each in distinct]
    texts = pd.DataFrame({"why": [each.why for each in distinct], "reasons": data}, dtype="str")
    return {name: texts[name].array.take(which, allow_fill=True) for name in texts}


def _credits(index: Index, photos: IntArray) -> dict[str, Any]:
    tables = [credits_in(Path(folder)) for folder in index.folders if folder]
    nothing = np.full(len(photos), -1), photos[:0]
    which, distinct = pd.factorize(photos) if any(tables) else nothing
    found = [
        next((table[photo] for table in tables if photo in table), (None, None, None))
        for photo in index.photos[distinct].tolist()
    ]
    columns = pd.DataFrame(found, columns=["credit", "source", "licence"], dtype="str")
    return {name: columns[name].array.take(which, allow_fill=True) for name in columns}
