"""The half that serves covers: picks, the saved model, its record, feedback, pages and HTTP."""
