"""The demo store: drawn shelves with exact boxes and masks, for trying things out and for tests."""

from supermarket.datasets.demo.writing import write_demo_store

__all__ = ["write_demo_store"]
