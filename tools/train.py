"""The same as ``supermarket train``."""

import sys

from supermarket.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
