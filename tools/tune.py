"""The same as ``supermarket tune``."""

import sys

from supermarket.cli import main

if __name__ == "__main__":
    sys.exit(main(["tune", *sys.argv[1:]]))
