"""Keeping a dataset's training and validation photos apart."""
