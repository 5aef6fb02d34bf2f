"""The objects that ``supermarket.load`` returns, and their results."""
