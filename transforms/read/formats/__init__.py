"""A file for each format that schemas/formats.py lists, and what they share."""
