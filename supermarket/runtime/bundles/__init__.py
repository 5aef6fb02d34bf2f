"""The bundle format, and running a bundle."""
