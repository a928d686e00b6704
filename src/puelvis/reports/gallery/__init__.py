"""One self-contained page of picks, to look at."""
