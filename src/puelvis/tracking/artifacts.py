"""Moved to `store`."""

from puelvis.tracking.store import CASES, get_run, read_cases

__all__ = ["CASES", "get_run", "read_cases"]
