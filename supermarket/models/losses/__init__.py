"""The losses of detectors and of segmentors."""
