"""The same as ``supermarket monitor``."""

import sys

from supermarket.cli import main

if __name__ == "__main__":
    sys.exit(main(["monitor", *sys.argv[1:]]))
