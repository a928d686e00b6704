"""Saved models in the MLflow registry, and their local copies."""

import puelvis.tracking  # noqa: F401 (sets the environment that MLflow reads on import)
