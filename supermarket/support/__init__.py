"""What every layer needs: files, progress, messages, threads, memory, and care of the host program's process."""
