"""Moved."""

# ruff: noqa
from puelvis.site.picks.subjects import Queries
