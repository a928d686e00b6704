"""The report of a benchmark: its statistics, tables and figures."""
