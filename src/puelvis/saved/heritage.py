"""Goes once its importers have switched to `saved.retraining`."""

from puelvis.saved.retraining import Moderation
from puelvis.saved.retraining import replace_model as replace_model

Heritage = Moderation
