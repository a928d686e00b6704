"""Moved to `search`."""

from puelvis.studies.search import SearchResult as SearchResult
