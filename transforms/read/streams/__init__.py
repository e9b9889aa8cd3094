"""From a file's stored bytes to text: compression, archives and encodings."""
