"""Moved."""

# ruff: noqa
from puelvis.site.picks.query import Queries
