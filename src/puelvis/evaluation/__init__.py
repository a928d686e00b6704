"""Cases, their ranks, the metrics of those ranks and paired comparisons."""
