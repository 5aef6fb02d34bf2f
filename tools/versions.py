"""The same as ``supermarket versions``."""

import sys

from supermarket.cli import main

if __name__ == "__main__":
    sys.exit(main(["versions", *sys.argv[1:]]))
