"""Moved."""

# ruff: noqa
from puelvis.site.picks.attributes import ratio
