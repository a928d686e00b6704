"""The model that is being served, swapped for a newer one without a pause."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from puelvis.core.errors import InputError
from puelvis.data.credits import Credit, credits_in
from puelvis.explainer import saved
from puelvis.explainer.explainer import Explainer
from puelvis.io.images import is_url, photo_file

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.5


class Served:
    """One generation of the model. A request uses a single one from start to end."""

    def __init__(self, folder: Path, moved_to: Path | None) -> None:
        self.generation = saved.read_manifest(folder)["generation"]
        model = saved.load(folder)
        catalogue = model.catalogue
        self.explainer, self.name, self.synthetic = (
            Explainer(model),
            model.scorer.settings.model,
            model.about["synthetic"],
        )
        roots = {root: moved_to or Path(root) for root in catalogue["folder"].unique()}
        self._roots = dict(
            zip(
                catalogue["photo"].tolist(),
                map(roots.get, catalogue["folder"].tolist()),
                strict=True,
            )
        )
        self._credits = {root: credits_in(root) for root in roots.values()}
        self.photos, self.items = len(catalogue), catalogue["item"].nunique()
        self.example = {"user": catalogue["author"].mode()[0], "item": catalogue["item"].mode()[0]}

    def has(self, photo: str) -> bool:
        return photo in self._roots

    def file(self, photo: str) -> Path | None:
        """Only a catalogued photo has a file, whatever else lies in its folder."""
        root = self._roots.get(photo)
        return photo_file(root, photo) if root and not is_url(photo) else None

    def credit(self, photo: str) -> Credit | None:
        root = self._roots.get(photo)
        return self._credits[root].get(photo) if root else None


class LiveModel:
    def __init__(self, folder: Path, moved_to: Path | None) -> None:
        self._folder, self._moved_to = folder, moved_to
        self.current = Served(folder, moved_to)
        self._problem = ""

    def refresh(self) -> None:
        """Load a replaced model. While it cannot be loaded, the old one goes on."""
        try:
            if saved.read_manifest(self._folder)["generation"] != self.current.generation:
                self.current = Served(self._folder, self._moved_to)
                log.info(f"Now serving generation {self.current.generation}.")
            self._problem = ""
        except (InputError, OSError) as error:
            if str(error) != self._problem:
                log.warning(f"Still serving the last good model: {error}")
            self._problem = str(error)

    @contextmanager
    def watching(self) -> Iterator[None]:
        stopped = threading.Event()

        def watch() -> None:
            # Checking a damaged model's files is slow, so that is done less often.
            while not stopped.wait(_LOOK_EVERY * (6 if self._problem else 1)):
                self.refresh()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
