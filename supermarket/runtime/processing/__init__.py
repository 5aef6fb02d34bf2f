"""The steps before and after a network: letterbox, tiles and NMS."""
