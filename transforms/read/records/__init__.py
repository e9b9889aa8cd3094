"""From records with fields to their texts."""
