"""Telling the outside of anomalies, by a webhook or a command."""
