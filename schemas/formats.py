"""The input formats."""

FORMATS = ("text", "jsonl", "json", "parquet", "arrow", "csv", "tsv", "wikiextractor", "wikitext", "wet")
