"""Buffer sizes, and the limits past which a file is refused (docs/input.md)."""

#: How much of a file's start decides its format, encoding, text field and document mode.
HEAD_BYTES = 1 << 20
#: The part of that which is searched for binary data and markup.
SNIFFED_BYTES = 16 << 10
#: Bytes handled at a time. Small enough that each pass over them finds them in the cache.
CHUNK_BYTES = 256 << 10
BATCH_BYTES = 1 << 20
#: The slices of a compressed file get its content in stripes of about this size.
STRIPE_BYTES = 1 << 20

#: text8 is 100 MB on one line. A record at this limit takes 1 to 2.5 GB to read.
MAX_RECORD_BYTES = 256 << 20
#: The JSON parser stops at Python's recursion limit, which leaves at least this many levels.
SAFE_JSON_DEPTH = 500
#: In one record, counted by its commas and brackets. More would fill the memory.
MAX_JSON_VALUES = 10_000_000
MAX_COLUMNS = 20_000
#: In one record. Each takes a pass through Python.
MAX_ROWS_OF_IDS = 250_000
TOO_MANY_ROWS = f"a list is over the limit of {MAX_ROWS_OF_IDS:,} lists within it"

#: A compressed file or an archive is refused once it passes both. Text compresses 3 to 10 times.
MAX_EXPANSION = 200
MAX_EXPANDED_BYTES = 1 << 30
#: OpenWebText is a tar archive of tar archives.
MAX_ARCHIVE_DEPTH = 3

#: From this many files on, a corpus is taken for a collection, in which one file can be odd.
MANY_FILES = 20
