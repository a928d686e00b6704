"""Moved."""

# ruff: noqa
from puelvis.site.picks.stages import Picking
