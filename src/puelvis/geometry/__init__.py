"""Fitted descriptions of the feature space: moments, whitening, prototypes."""
