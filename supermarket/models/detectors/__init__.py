"""Whole networks that find boxes."""
