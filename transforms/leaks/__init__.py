"""Keeps near copies of the validation split out of training (docs/splits.md).

`search` indexes the n-grams of validation and looks for them in each block of training text. `choice` then drops the
training documents that it takes to leave under half of each validation sequence's n-grams in training.
"""
