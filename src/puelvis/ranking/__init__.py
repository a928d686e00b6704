"""From a fitted scorer to scores, and from scores to picks."""
