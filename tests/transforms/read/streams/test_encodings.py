import pytest

from maskmill.transforms.read.streams.charsets import guess_encoding
from support.corpora import COMPRESSORS, DOCUMENTS, TEXT_SUFFIXES, WRITERS, as_jsonl, as_text, read, refusal

LEGACY = {
    "cp1252": "Grüße aus Köln, it’s 20 € – déjà vu",
    "cp1250": "Wczoraj wieczorem poszliśmy nad rzekę, żeby zobaczyć łódź, którą zbudował mój dziadek.",
    "cp1251": "Вчера вечером мы пошли к реке, чтобы посмотреть на лодку, которую построил мой дед.",
    "koi8-r": "Вчера вечером мы пошли к реке, чтобы посмотреть на лодку, которую построил мой дед.",
    "cp932": "昨日の夕方、私たちは祖父が作った舟を見るために川へ行きました。表はとても寒かったです。",
    "gb18030": "昨天傍晚我们去了河边，想看一看祖父亲手做的那条小船。外面的天气非常冷。",
}


@pytest.mark.parametrize("encoding", LEGACY)
def test_a_legacy_encoding_is_refused_with_a_guess_that_auto_accepts(save, encoding):
    path = save("a.txt", f"First\r\n{LEGACY[encoding]}\r\n".encode(encoding))
    assert f"--encoding {encoding}," in refusal(path)
    assert read(path, encoding=encoding, slice_bytes=9).documents == ["First", LEGACY[encoding]]
    guessed = read(path, encoding="auto")
    assert guessed.documents == ["First", LEGACY[encoding]]
    assert f"encoding guessed as {encoding}" in guessed.notes


@pytest.mark.parametrize("suffix", TEXT_SUFFIXES)
def test_every_text_format_can_be_in_a_legacy_encoding(save, suffix):
    path = save(f"a.{suffix}", WRITERS[suffix](DOCUMENTS).decode().encode("cp1252"))
    assert read(path, encoding="auto").documents == DOCUMENTS


@pytest.mark.parametrize("slice_bytes", [500_000, 1 << 30])
def test_a_late_invalid_byte_is_placed_exactly(save, slice_bytes):
    start = (b"x" * 998 + b"\r\n") * 1500
    path = save("a.txt", start + b"caf\xe9 noir\r\n")
    message = refusal(path, slice_bytes=slice_bytes)
    assert f"a.txt, line 1501: byte 0xe9 at offset {len(start) + 3} is not UTF-8" in message
    assert read(path, encoding="auto", slice_bytes=slice_bytes).documents[-1] == "café noir"


def test_auto_decides_for_each_file(save, tmp_path):
    for encoding in ("cp1252", "utf-8", "utf-16"):
        save(f"{encoding}.txt.gz", COMPRESSORS["gz"](as_text(DOCUMENTS).decode().encode(encoding)))
    assert read(tmp_path, encoding="auto", documents="blank-line").documents == DOCUMENTS * 3


def test_a_byte_order_mark_outranks_the_option(save):
    result = read(save("a.txt", "café".encode("utf-8-sig")), encoding="latin-1")
    assert (result.documents, "byte order mark" in result.notes) == (["café"], True)


def test_reading_utf8_as_something_else_is_remarked_on(save):
    assert "looks like UTF-8" in read(save("a.txt", "café"), encoding="latin-1").notes


@pytest.mark.parametrize("suffix", TEXT_SUFFIXES)
def test_damage_in_utf8_costs_one_record_when_skipping(save, suffix):
    data = WRITERS[suffix](["Grüße aus Köln", "ab#cd", "é"]).decode().replace("\\u00e9", "é").encode()
    path = save(f"a.{suffix}", data.replace(b"#", b"\xff"))
    assert "is not UTF-8" in refusal(path)
    result = read(path, on_bad_record="skip")
    assert (result.documents, len(result.tally.bad_records)) == (["Grüße aus Köln", "é"], 1)


def test_auto_does_not_take_damaged_utf8_for_another_encoding(save):
    path = save("a.txt", "Grüße aus Köln\n".encode() * 3 + b"cut \xc3\n")
    assert "--on-bad-record skip" in refusal(path, encoding="auto")


def test_skipping_does_not_swallow_a_file_in_another_encoding(save):
    path = save("a.jsonl", as_jsonl(DOCUMENTS * 5).decode().encode("cp1252"))
    assert "--encoding cp1252" in refusal(path, on_bad_record="skip")


def test_bytes_that_the_given_encoding_lacks_are_placed_or_skipped(save):
    path = save("a.txt", b"caf\xe9\nno \x81 such\nend\n")
    assert "offset 8 are not cp1252" in refusal(path, encoding="cp1252")
    result = read(path, encoding="cp1252", on_bad_record="skip")
    assert (result.documents, result.tally.bad_records[0].place) == (["café", "end"], "line 2")


def test_truncated_utf16_is_an_error(save):
    assert "are not utf-16-le" in refusal(save("a.txt", "some words".encode("utf-16")[:-1]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_encoded_lone_surrogate_costs_no_document(save, encoding):
    result = read(save("a.txt", "a \ud83d b \ud83d\ude00\n".encode(encoding, "surrogatepass")))
    assert result.documents == ["a \ufffd b 😀"]
    assert result.tally.counts["in.lone_surrogates_replaced"] == 1


def test_a_run_of_zeros_is_damage_but_a_single_zero_is_text(save):
    start = b"one\0 two\n" + b"three four\n" * 2000
    assert read(save("a.txt", start)).documents[0] == "one\0 two"
    assert "line 2002: holds a run of zero bytes" in refusal(save("a.txt", start + bytes(500)))


@pytest.mark.parametrize(
    ("guess", "ending", "chosen"),
    [("iso8859-15", "", "cp1252"), ("cp1250", "", "cp1252"), ("iso8859-15", "5 €", "iso8859-15")],
)
def test_cp1252_is_chosen_where_it_reads_the_sample_like_the_guess(monkeypatch, guess, ending, chosen):
    monkeypatch.setattr("chardet.detect", lambda *_, **__: {"encoding": guess})
    assert guess_encoding([("Grüße für die Bären. " * 20 + ending).encode(guess)]) == chosen
