"""`trace`: from a training step to its documents, and to their files and lines."""
