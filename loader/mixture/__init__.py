"""A mixture's sources and phases, the order of its rows, and its state."""
