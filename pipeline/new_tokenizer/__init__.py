"""`maskmill train-tokenizer`: a vocabulary for one's own text, with the other steps of a model's tokenizer."""
