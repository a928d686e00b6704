"""The saved model and its catalogue."""
