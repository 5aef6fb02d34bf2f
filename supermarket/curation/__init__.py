"""Checking, converting, splitting and viewing datasets. Nothing here imports torch or writes into its source."""
