"""The same as ``supermarket test``."""

import sys

from supermarket.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
