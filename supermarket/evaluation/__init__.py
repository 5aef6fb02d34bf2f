"""Scoring predictions against labels. Nothing here imports torch."""
