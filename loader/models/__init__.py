"""The keys and attention masks that a model needs in a batch."""
