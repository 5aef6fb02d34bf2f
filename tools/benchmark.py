"""The same as ``supermarket benchmark``."""

import sys

from supermarket.cli import main

if __name__ == "__main__":
    sys.exit(main(["benchmark", *sys.argv[1:]]))
