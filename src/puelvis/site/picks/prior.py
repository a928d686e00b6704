"""Moved."""

# ruff: noqa
from puelvis.site.picks.stages import prior_parts as fixed_parts
from puelvis.site.picks.stages import signal_table as photos_of
