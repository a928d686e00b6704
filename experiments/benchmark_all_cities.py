"""Random, ELVis and PU-ELVis on every city. The same as `puelvis benchmark`; see --help."""

import sys

from puelvis.cli.main import main

if __name__ == "__main__":
    main(["benchmark", *sys.argv[1:]])
