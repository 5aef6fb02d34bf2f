"""The monitor's SQLite history, and its repair."""
