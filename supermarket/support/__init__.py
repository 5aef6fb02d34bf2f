"""Files, progress, messages, threads and memory: what every layer needs."""
