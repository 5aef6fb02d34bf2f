"""Writing and opening checkpoints, and starting from other weights."""
