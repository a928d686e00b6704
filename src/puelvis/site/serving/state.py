"""What the routes share."""

from dataclasses import dataclass

from puelvis.site.edits.choices import Choices
from puelvis.site.serving.admission import Admission
from puelvis.site.serving.impressions import Impressions
from puelvis.site.serving.live import LiveModel
from puelvis.site.serving.metrics import Metrics
from puelvis.site.serving.options import ServerOptions


@dataclass(frozen=True)
class AppState:
    options: ServerOptions
    live: LiveModel
    admission: Admission
    impressions: Impressions
    metrics: Metrics
    choices: Choices
