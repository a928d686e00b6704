"""What the routes share."""

from dataclasses import dataclass
from pathlib import Path

from puelvis.site.serving.admission import Admission, Threads
from puelvis.site.serving.answers import Links
from puelvis.site.serving.impressions import Impressions
from puelvis.site.serving.live import LiveModel
from puelvis.site.serving.metrics import Metrics


@dataclass(frozen=True)
class AppState:
    model: str
    """As the user named it: a folder, or an address in the registry."""
    live: LiveModel
    links: Links
    admission: Admission
    threads: Threads
    """For slow work that has no threads of its own in `admission`."""
    impressions: Impressions
    metrics: Metrics
    has_token: bool
    weights: Path | None
    """A local copy of the encoder's."""
    choices: Path | None
    """Where /review keeps the editors' choices, if the user said."""
