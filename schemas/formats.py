"""The input formats. A new one is a file in transforms/read/formats, and a line here."""

#: Where each `Format` is defined. It is only named, so that checking an option or showing help imports no reader.
#: A file that several formats recognise goes to the first.
FORMATS = {
    "text": "text:TEXT",
    "code": "code:CODE",
    "fasta": "fasta:FASTA",
    "jsonl": "json:JSON_LINES",
    "json": "json:JSON",
    "parquet": "parquet:PARQUET",
    "arrow": "arrow:ARROW",
    "wikiextractor": "wikiextractor:WIKIEXTRACTOR",
    "wikitext": "wikitext:WIKITEXT",
    "csv": "csv:CSV",
    "tsv": "csv:TSV",
    "wet": "wet:WET",
    "mds": "mds:MDS",
}
