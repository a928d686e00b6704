"""Datasets, their readers, synthetic cities and splits."""
