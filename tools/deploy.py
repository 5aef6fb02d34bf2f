"""The same as ``supermarket deploy``."""

import sys

from supermarket.cli import main

if __name__ == "__main__":
    sys.exit(main(["deploy", *sys.argv[1:]]))
