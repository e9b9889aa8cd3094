"""Writes a small corpus from the prose in Python's own help, and a vocabulary for use without the hub.

python examples/make_sample.py FOLDER
"""

import json
import re
import string
import sys
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics


def main(folder: Path) -> None:
    paragraphs = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    prose = list(dict.fromkeys(p for p in paragraphs if p[:1].isupper() and p.endswith(".")))
    words = Counter(re.findall("[a-z]{2,}", " ".join(prose).lower()))
    characters = string.ascii_lowercase + string.digits + string.punctuation + "‘’“”—–…"
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *(f"##{c}" for c in characters)]
    vocabulary += [word for word, count in words.most_common() if count > 1]

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "topics.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in prose))
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
