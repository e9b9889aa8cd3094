"""Judges a build by its counts: each finding is a doubt that stops it, or a note (docs/refusals.md)."""
