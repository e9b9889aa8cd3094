"""The steps from text to shards, as plain functions on arrays. Public: `maskmill.transforms.beam`."""
