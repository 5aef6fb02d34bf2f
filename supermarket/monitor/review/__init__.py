"""The folder of doubtful frames that people correct."""
