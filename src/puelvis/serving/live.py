"""The model that is being served, swapped for a newer one without a pause."""

import logging
from pathlib import Path

from puelvis.core.errors import brief
from puelvis.data.credits import Credit, credits_in
from puelvis.explainer import Explainer
from puelvis.io.images import is_url, photo_file
from puelvis.picks.index import MAX_HISTORY
from puelvis.saved import storage
from puelvis.saved.sources import SOURCE_PROBLEM
from puelvis.serving.names import Names

log = logging.getLogger(__name__)


class Served:
    """One generation of the model. A request uses a single one from start to end."""

    def __init__(self, folder: Path, moved_to: Path | None) -> None:
        self.explainer = Explainer.load(folder)
        self.model, self.index = self.explainer.model, self.explainer.index
        self.identity = {
            "model": self.model.name,
            "generation": self.model.id,
            "run_id": self.model.about.get("run_id"),
            "version": self.model.about.get("version"),
        }
        catalogue = self.model.catalogue
        self.items, self.users = Names(catalogue["item"]), Names(catalogue["author"])
        self._roots = {
            folder: moved_to or Path(folder) for folder in self.index.folders if moved_to or folder
        }
        self._credit_tables: list[dict[str, Credit]] = []
        self.credits: dict[str, Credit] = {}
        self.read_credits()
        self._item_sizes = [*self.index.by_item.sizes.tolist(), 0]  # An unknown id's number is -1.
        self._user_sizes = [*self.index.by_author.sizes.tolist(), 0]
        self._candidate_cost = 0.5 if self.model.scorer.reads_history else 8
        # What is built on first use is built now, and not during a request.
        self.index.find(catalogue["photo"].iloc[0])
        self.explainer.answer([(self.index.users[0], self.index.items[0])])

    def read_credits(self) -> None:
        tables = [credits_in(root) for root in self._roots.values()]
        if tables != self._credit_tables:  # Quick, since an unchanged file gives the same object.
            self.credits = {photo: credit for table in tables for photo, credit in table.items()}
        self._credit_tables = tables

    def cost(self, user: str, item: str, k: int, given: int) -> float:
        """Guess a pair's microseconds, to tell small requests from large ones."""
        candidates = self._item_sizes[self.index.item_number(item)]
        own, picks = self._user_sizes[self.index.user_number(user)] + given, min(k, candidates)
        each = self._candidate_cost + (min(own, MAX_HISTORY) + picks) / 100
        return 10 + own / 2 + picks * (15 + own / 100) + candidates * each

    def file(self, photo: str) -> Path | None:
        """Only a catalogued photo has a file, whatever else lies in its folder."""
        listing = self.index.find(photo)
        root = listing and self._roots.get(listing.folder)
        return photo_file(root, photo) if root and not is_url(photo) else None

    def warn_of_missing_files(self) -> None:
        photos = self.model.catalogue["photo"]
        sample = [photo for photo in photos.iloc[:: len(photos) // 50 + 1] if not is_url(photo)]
        if not (sample and self._roots) or any(map(self.file, sample)):
            return
        root = next(iter(self._roots.values()))
        around = (folder for folder in root.absolute().parents if photo_file(folder, sample[0]))
        log.warning(
            f"Found no photo's file under {root}, so the page will show none. --photos wants the "
            f"folder where ids such as {sample[0]!r} start: {next(around, 'that of the table')}."
        )


class LiveModel:
    def __init__(self, folder: Path, moved_to: Path | None) -> None:
        self._folder, self._moved_to = folder, moved_to
        self.current = Served(folder, moved_to)
        self.current.warn_of_missing_files()
        self._failure: str | None = None

    @property
    def problem(self) -> str | None:
        """Why a newer model may exist than the one being served."""
        if self._failure or not self.current.identity["version"]:
            return self._failure
        try:
            return self._folder.with_name(SOURCE_PROBLEM).read_text(encoding="utf-8")
        except FileNotFoundError:
            return None

    def refresh(self) -> bool:
        """Load a replaced model, and changed credits. While that fails, the old model goes on."""
        try:
            if storage.read_manifest(self._folder)["generation"] != self.current.model.id:
                self.current = Served(self._folder, self._moved_to)
                log.info(f"Now serving generation {self.current.model.id}.")
            self.current.read_credits()
            self._failure = None
        except Exception as error:  # A plug-in's code runs here, and may raise anything.
            if brief(error) != self._failure:
                log.warning(f"Still serving the last good model: {brief(error)}")
            self._failure = brief(error)
        return self._failure is None
