"""Whole networks that give each pixel a class."""
