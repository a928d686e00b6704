"""Goes once its importers have switched."""

from puelvis.training.run import Hooks as Hooks
from puelvis.training.run import fit as fit
