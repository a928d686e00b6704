"""What `embed` did, and its lists of the photos that need a look."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from puelvis.core.errors import redact, some
from puelvis.encoders.stored import WORK
from puelvis.io.export import write_table

log = logging.getLogger(__name__)

UNREADABLE, FLAWED = "unreadable.csv", "flawed.csv"


@dataclass(frozen=True, repr=False)
class Embedded:
    """The outcome of `puelvis.embed`."""

    folder: Path
    encoder: str | None
    photos: int
    """How many have a vector."""
    embedded: int
    """How many of them got it in this call."""
    unreadable: dict[str, str]
    """The photos that were left out, each with the reason."""
    flawed: dict[str, str]
    """The photos that picks put last, each with the reason."""

    def summary(self) -> dict[str, object]:
        return {
            "encoder": self.encoder,
            "photos": self.photos,
            "embedded": self.embedded,
            "unreadable": len(self.unreadable),
            "flawed": len(self.flawed),
        }

    def __repr__(self) -> str:
        return (
            f"{self.folder}: {self.photos:,} photos with vectors from "
            f"{self.encoder or 'an unknown encoder'}, {self.embedded:,} of them new. "
            f"Unreadable: {len(self.unreadable):,}. Flawed: {self._flaws() or 0}."
        )

    def _flaws(self) -> str:
        return ", ".join(f"{n:,} {flaw}" for flaw, n in Counter(self.flawed.values()).most_common())

    def write_lists(self) -> None:
        if path := self._write(UNREADABLE, self.unreadable):
            examples = some(f"{redact(photo)}: {why}" for photo, why in self.unreadable.items())
            log.warning(
                f"Left out {len(self.unreadable):,} unreadable photos ({examples}). {path} lists "
                "them. Run embed again to retry them."
            )
        if path := self._write(FLAWED, self.flawed):
            log.info(f"Picks put flawed photos last: {self._flaws()}. {path} lists them.")

    def _write(self, name: str, reasons: dict[str, str]) -> Path | None:
        path = self.folder / name
        if path.exists() and not path.read_bytes().startswith(b"photo,reason\n"):
            path = self.folder / WORK / name  # That file is someone else's.
        if not reasons:
            path.unlink(missing_ok=True)
            return None
        listed = pd.DataFrame({"photo": map(redact, reasons), "reason": reasons.values()})
        write_table(listed.sort_values("photo"), path)
        return path
