"""What every stage needs: errors, settings, safe files, progress."""
