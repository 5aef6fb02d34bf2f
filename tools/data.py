"""The same as ``supermarket data``."""

import sys

from supermarket.cli import main

if __name__ == "__main__":
    sys.exit(main(["data", *sys.argv[1:]]))
