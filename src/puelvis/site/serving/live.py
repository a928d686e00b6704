"""The model that is being served, swapped for a newer one without a pause."""

import logging
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import pandas as pd

from puelvis.core.errors import brief
from puelvis.data.credits import Credit, credits_in
from puelvis.io.images import is_url, photo_file
from puelvis.site.explainer import Explainer
from puelvis.site.model import storage
from puelvis.site.model.folder import read_manifest
from puelvis.site.model.model import SavedModel
from puelvis.site.serving.names import Names
from puelvis.site.serving.questions import questions_of

log = logging.getLogger(__name__)


class Served:
    """One generation of the model. A request uses a single one from start to end."""

    def __init__(self, model: SavedModel, moved_to: Path | None, weights: Path | None) -> None:
        self.explainer = Explainer(model)
        self.explainer.words.weights = weights
        self.questions = questions_of(self.explainer.options)
        self.model, self.index = model, self.explainer.index
        self.identity = {
            "model": model.name,
            "generation": model.id,
            "run_id": model.about.get("run_id"),
            "version": model.about.get("version"),
        }
        catalogue, shown = model.catalogue, self.index.is_shown
        self.items, self.users = Names(catalogue["item"], shown), Names(catalogue["author"], shown)
        self.item_sizes = [*self.index.by_item.sizes.tolist(), 0]
        """By an item's number, which for an unknown one is -1."""
        self.addresses: dict[str, str] = _addresses(catalogue)
        """Where those photos lie whose ids do not say so."""
        self._roots = {
            folder: moved_to or Path(folder) for folder in self.index.folders if moved_to or folder
        }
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
        return _spelt_out(found) if found else None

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


def _addresses(catalogue: pd.DataFrame) -> dict[str, str]:
    apart = catalogue.loc[catalogue["address"] != "", ["photo", "address"]]
    return dict(zip(apart["photo"].tolist(), apart["address"].tolist(), strict=True))


@lru_cache(maxsize=2**14)
def _spelt_out(found: Credit) -> dict[str, str]:
    return found._asdict() | {"licence_name": found.licence_name, "licence_url": found.licence_url}


class LiveModel:
    def __init__(
        self,
        folder: Path,
        moved_to: Path | None,
        weights: Path | None,
        source_problem: Callable[[], str | None],
    ) -> None:
        """`source_problem` says why the folder is not being kept current, if it is a copy."""
        self._folder, self._source_problem = folder, source_problem
        self._served = partial(Served, moved_to=moved_to, weights=weights)
        self.current = self._served(storage.load(folder))
        self.current.warm_up_options()
        self.current.warn_of_missing_files()
        self._failure: str | None = None

    @property
    def problem(self) -> str | None:
        """Why a newer model may exist than the one being served."""
        return self._failure or self._source_problem() or None

    def refresh(self) -> bool:
        """Load a replaced model, and changed credits. While that fails, the old model goes on."""
        try:
            if read_manifest(self._folder)["generation"] != self.current.model.id:
                model = storage.load(self._folder, earlier=self.current.model)
                self.current = self._served(model)
                log.info(f"Now serving generation {model.id}.")
                self.current.warm_up_options()  # Afterwards, so that it delays no takedown.
            self.current.read_credits()
            self._failure = None
        except Exception as error:  # A plug-in's code runs here, and may raise anything.
            is_new, self._failure = brief(error) != self._failure, brief(error)
            if is_new:
                log.warning(f"Still serving the last good model: {self._failure}")
        return self._failure is None
