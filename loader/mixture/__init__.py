"""A mixture's sources and phases, and the order of its rows."""
