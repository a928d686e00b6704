"""Goes once its importers have switched to `moderation.record`."""

from puelvis.moderation.record import keys_of as keys_of
