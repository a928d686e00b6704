"""The model that is being served, swapped for a newer one without a pause."""

import hmac
import random
import re
import unicodedata
from difflib import get_close_matches
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pandas as pd

from puelvis.core.arrays import BoolArray
from puelvis.core.errors import log
from puelvis.data.credits import Credit, credits_in
from puelvis.data.triads import is_placeholder
from puelvis.io.images import is_url, photo_file
from puelvis.site.edits.sources import Follower
from puelvis.site.explainer import Explainer
from puelvis.site.model.model import SavedModel
from puelvis.site.serving.options import ServerOptions
from puelvis.site.serving.reading import request_schemas

_NEEDS_NO_QUOTING = re.compile(r"[\w-]+(?:/[\w-]+)*(?:\.\w+)?", re.ASCII).fullmatch
_COMPARED = 5000
"""A misspelling is compared with this many ids, since each comparison is slow."""


class Served:
    """One generation of the model. A request uses a single one from start to end."""

    def __init__(self, model: SavedModel, options: ServerOptions) -> None:
        self._key, moved_to = (options.token or "").encode(), options.photos
        self.explainer = Explainer(model, weights=options.weights)
        self.schemas = request_schemas(self.explainer.options)
        self.model, self.index = model, self.explainer.index
        self.identity = {
            "model": model.name,
            "generation": model.id,
            "run_id": model.about.get("run_id"),
            "version": model.about.get("version"),
        }
        catalogue, shown = model.catalogue, self.index.is_shown
        self.items = Names(catalogue["item"], shown, self.index.item_names)
        self.users = Names(catalogue["author"], shown, {})
        self.item_sizes = [*self.index.by_item.sizes.tolist(), 0]
        """By an item's number, which for an unknown one is -1."""
        apart = catalogue.loc[catalogue["address"] != "", ["photo", "address"]]
        self.addresses: dict[str, str] = dict(apart.to_numpy().tolist())
        """Where those photos lie whose ids do not say so."""
        folders = (folder for folder in self.index.folders if moved_to or folder)
        self._roots = {folder: moved_to or Path(folder) for folder in folders}
        self._credit_tables: list[dict[str, Credit]] = []
        self._credits: dict[str, Credit] = {}
        self.read_credits()
        # What is built on first use is built now, and not during a request.
        self.index.find(catalogue["photo"].iloc[0])
        self.explainer.answer([(self.index.users[0], self.index.items[0])])

    def warm_up_options(self) -> None:
        """The first history or query of a generation would otherwise hold up other requests."""
        self.explainer.answer([("", self.index.items[0])], history=self.index.items[:1])

    def read_credits(self) -> None:
        tables = [credits_in(root) for root in self._roots.values()]
        if tables != self._credit_tables:  # Quick, since an unchanged file gives the same object.
            self._credits = {photo: credit for table in tables for photo, credit in table.items()}
        self._credit_tables = tables

    def credit(self, photo: str) -> dict[str, str] | None:
        found = self._credits.get(photo)
        return _credit_fields(found) if found else None

    def describe(self, photo: str, aspect: str | None = None) -> dict[str, Any]:
        """Return a `schemas.Listed` for a photo of the catalogue."""
        listing = self.index.find(photo)
        assert listing
        return {
            "photo": photo,
            "url": self.url(photo, aspect),
            "credit": self.credit(photo),
            "caption": listing.caption,
            "item": listing.item,
            "item_name": self.index.item_name(listing.item),
        }

    def url(self, photo: str, aspect: str | None = None) -> str:
        """With an aspect it leads to the crop, unless the photo lies on another host."""
        path = photo
        if not _NEEDS_NO_QUOTING(photo) or photo in self.addresses:
            if is_url(address := self.addresses.get(photo, photo)):
                return address
            # Browsers would resolve "./" and "../" in the path before sending it.
            path = quote(photo, safe="" if "./" in photo or photo.startswith("/") else "/")
        if self._key:
            path += f"?signature={self._sign(photo)}"
        if aspect:
            path += ("&" if self._key else "?") + _aspect_parameter(aspect)
        return f"/photos/{path}"

    def admits(self, photo: str, signature: str) -> bool:
        """A browser's <img> sends no token, so a server that has one signs its URLs."""
        return not self._key or hmac.compare_digest(signature.encode(), self._sign(photo).encode())

    def _sign(self, photo: str) -> str:
        return hmac.digest(self._key, photo.encode(), "sha256")[:16].hex()

    def is_shown(self, photo: str) -> bool:
        """Whether the catalogue has the photo, and nothing hides it."""
        number, shown = self.index.photo_number(photo), self.index.is_shown
        return number >= 0 and (shown is None or bool(shown[number]))

    def file(self, photo: str) -> Path | None:
        """Only a photo that may be shown has a file, whatever else lies in its folder."""
        listing = self.index.find(photo)
        if not (listing and listing.shown and (root := self._roots.get(listing.folder))):
            return None
        address = self.addresses.get(photo, photo)
        return None if is_url(address) else photo_file(root, address)

    def warn_of_missing_files(self) -> None:
        photos = self.model.catalogue["photo"]
        spread = (self.addresses.get(p, p) for p in photos.iloc[:: len(photos) // 50 + 1])
        sample, roots = [path for path in spread if not is_url(path)], list(self._roots.values())
        if not (sample and roots) or any(photo_file(r, path) for r in roots for path in sample):
            return
        around = (folder for folder in roots[0].absolute().parents if photo_file(folder, sample[0]))
        log.warning(
            f"Found no photo's file under {roots[0]}, so the page will show none. --photos wants "
            f"the folder where paths such as {sample[0]!r} start: "
            f"{next(around, 'that of the table')}."
        )


class LiveModel(Follower[Served]):
    def __init__(self, options: ServerOptions, shared: Path | None) -> None:
        """Workers that are given the same `shared` folder map one copy of the large arrays."""
        build = partial(Served, options=options)
        super().__init__(options.model, build, served=True, shared=shared)
        self.current.warm_up_options()
        self.current.warn_of_missing_files()

    def follow(self) -> None:
        """Load a changed model and changed credits. While that fails, the old model goes on."""
        before = self.current
        self.refresh()
        if self.current is not before:
            log.info(f"Now serving generation {self.current.model.id}.")
            self.current.warm_up_options()  # After the swap, so that it delays no takedown.
        self.current.read_credits()


@lru_cache(maxsize=64)
def _aspect_parameter(aspect: str) -> str:
    return f"aspect={quote(aspect, safe=':')}"


@lru_cache(maxsize=2**14)
def _credit_fields(found: Credit) -> dict[str, str]:
    return found._asdict() | {"licence_name": found.licence_name, "licence_url": found.licence_url}


class Owner(NamedTuple):
    """A user or an item."""

    id: str
    photos: int
    folded_id: str
    folded_name: str


class Names:
    """Finds users or items by a part of their id or name, whatever its case and accents."""

    def __init__(self, ids: pd.Series, is_shown: BoolArray | None, names: dict[str, str]) -> None:
        """`ids` holds each photo's user, or its item. Hidden photos do not count."""
        self._ids, self._is_shown, self._names = ids, is_shown, names

    @cached_property
    def owners(self) -> list[Owner]:
        """Those with the most photos come first."""
        ids = self._ids if self._is_shown is None else self._ids[self._is_shown]
        counts = ids.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        return [
            Owner(one, photos, _fold(one), _fold(self._names.get(one, one)))
            for one, photos in counts.items()
            if not is_placeholder(one)
        ]

    def find(self, text: str, *, at_random: bool) -> list[Owner]:
        """Exact matches come first."""
        folded = _fold(text)
        found = [one for one in self.owners if folded in one.folded_id or folded in one.folded_name]
        if at_random:
            # By the square root, or one large item would come up nearly every time.
            found.sort(key=lambda one: random.expovariate(one.photos**0.5))
        elif text:
            found.sort(key=lambda o: (o.id != text, folded not in (o.folded_id, o.folded_name)))
        return found

    def spelt_like(self, text: str, limit: int) -> list[Owner]:
        by_name = {one.folded_name: one for one in reversed(self.owners[:_COMPARED])}
        return [by_name[name] for name in get_close_matches(_fold(text), by_name, limit)]


def _fold(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).casefold()
