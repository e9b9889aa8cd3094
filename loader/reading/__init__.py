"""A dataset's stored rows, from a disk or an object store."""
