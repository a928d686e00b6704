"""The Lightning modules and the two phases of fitting."""
