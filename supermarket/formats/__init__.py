"""Labelling formats, read into one record type. Nothing here imports torch."""
