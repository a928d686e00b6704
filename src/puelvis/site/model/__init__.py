"""The saved model: its files, its catalogue and its record of moderation."""
