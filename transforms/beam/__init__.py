"""The steps as Beam transforms."""
