"""Changes to a saved model, whether it lies in a folder or under a registered name."""
