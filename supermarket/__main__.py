"""``python -m supermarket``, which is the same as the ``supermarket`` command."""

from supermarket.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
