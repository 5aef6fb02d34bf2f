"""One reader for each labelling tool's format. ``choice`` picks the one for a path."""
