"""Which rows each rank gets in each step of an epoch."""
