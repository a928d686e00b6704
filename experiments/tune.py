"""The paper's search over learning rate and width. The same as `puelvis tune`; see --help."""

import sys

from puelvis.cli.main import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
