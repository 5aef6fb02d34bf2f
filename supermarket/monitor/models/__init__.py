"""The bundle that the monitor runs, and its copies of bundles."""
