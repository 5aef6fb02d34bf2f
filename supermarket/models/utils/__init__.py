"""Measuring and changing a built network."""
