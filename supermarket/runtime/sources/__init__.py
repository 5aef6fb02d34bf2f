"""Where photos and frames come from: files, videos, cameras and streams."""
