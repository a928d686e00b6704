"""What the routes share."""

from dataclasses import dataclass
from pathlib import Path

from puelvis.serving.answers import Links
from puelvis.serving.live import LiveModel
from puelvis.serving.metrics import Metrics
from puelvis.serving.room import Room


@dataclass(frozen=True)
class Site:
    live: LiveModel
    links: Links
    room: Room
    metrics: Metrics
    weights: Path | None
    """The encoder's, for the photos that users supply."""
