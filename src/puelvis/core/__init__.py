"""What every stage needs: errors, settings, progress."""
