"""Measures a saved model against feedback, and on photos that it has not seen."""
