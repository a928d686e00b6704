"""Goes once its importer has switched."""

from puelvis.sampling.diagnostics import export_negatives as export_negatives
