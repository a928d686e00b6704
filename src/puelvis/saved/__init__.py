"""The saved model: its manifest, its catalogue and its updates."""
