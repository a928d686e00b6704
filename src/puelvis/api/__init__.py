"""The functions of `puelvis`, which the command line calls too."""
