"""Moved."""

# ruff: noqa
from puelvis.site.picks.attributes import REWEIGHTED as REWEIGHED
from puelvis.site.picks.attributes import reweighted_parts as reweighed_parts
from puelvis.site.picks.attributes import users_with_taste
