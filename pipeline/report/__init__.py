"""`maskmill inspect` and `report`: show what a dataset holds."""
