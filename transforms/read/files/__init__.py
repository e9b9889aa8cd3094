"""Which files are read, and how they are cut into slices and grouped into tasks."""
