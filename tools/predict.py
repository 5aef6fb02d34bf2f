"""The same as ``supermarket predict``."""

import sys

from supermarket.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
