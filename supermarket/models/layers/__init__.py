"""The layers that a config's table can name, and the network that such a table makes."""
