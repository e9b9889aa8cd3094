"""Which rows each rank gets in each step of an epoch, and the state that holds a position."""
