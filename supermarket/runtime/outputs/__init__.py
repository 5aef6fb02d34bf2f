"""What ``predict`` draws and writes."""
