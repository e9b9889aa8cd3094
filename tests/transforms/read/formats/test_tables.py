"""CSV and TSV, then Parquet and Arrow."""

import csv

import pyarrow as pa
import pytest

from support.corpora import DOCUMENTS, as_arrow, as_csv, as_parquet, as_rows, read, refusal


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("name", ["text", "TEXT", " Text ", "body"])
@pytest.mark.parametrize("title", ["", "My corpus\n\n", "Export of 2024{0}{0}\n{0}{0}\n", "sep={0}\n"])
def test_delimiters_titles_and_names_give_the_clean_result(save, delimiter, name, title):
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL):
        table = as_csv(DOCUMENTS, name, delimiter=delimiter, quoting=quoting)
        result = read(save("a.csv", title.format(delimiter).encode() + table))
        assert result.documents == DOCUMENTS
        assert ("above the table's header" in result.notes) == title.startswith(("My", "Export"))


@pytest.mark.parametrize(
    ("table", "documents"),
    [
        ('text\nOne, two\n"three\nfour"\n', ["One, two", "three\nfour"]),
        ("body\nOne, two\nThree, four\n", ["One, two", "Three, four"]),
        ("My corpus\ntext\none\n", ["one"]),
        (",text\n0,one\n1,two\n", ["one", "two"]),
        ('id, text\n1, "one, two"\n2, three\n', ["one, two", "three"]),
        ('id,text\n1,one,,\n\n,\n2,5" nail\n', ["one", '5" nail']),
        ("Group,,Score\nid,text,value\n1,one,2\n", ["one"]),
        ("1,One thing.\n2,Another.\n", ["One thing.", "Another."]),
        ("It rained, and we left.\nThen it stopped.\n", ["It rained, and we left.", "Then it stopped."]),
        ('id\ttext\n1\t"Go," he said\n2\t"open\n3\tshut"\n', ['"Go," he said', '"open', 'shut"']),
        ("id,text\n", []),
    ],
)
def test_tables_as_people_write_them(save, table, documents):
    assert read(save("a.csv", table)).documents == documents


def test_a_cell_that_says_text_is_not_the_header(save):
    assert "choose one of 'type', 'body'" in refusal(
        save("a.csv", ",type,body\n0,image,a\n1,text,b\n2,text,c\n")
    )


def test_columns_without_a_header_go_by_number(save):
    assert read(save("a.csv", "2,Title,One.\n1,Other,Two.\n"), text_field="2").documents == ["Title", "Other"]


def test_headers_left_by_joining_files_are_counted(save):
    result = read(save("a.csv", (b"\xef\xbb\xbf" + as_csv([*DOCUMENTS, "text"])) * 2))
    assert result.documents == [*DOCUMENTS, "text"] * 2
    assert result.tally.counts["dropped.repeated_headers"] == 1


def test_two_columns_named_text_are_refused(save):
    assert "several columns" in refusal(save("a.csv", as_rows([["text", "text"], ["a", "b"]])))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2,b,c", "2 columns, and this row 3"),
        ("2", "this row 1"),
        ('2,"b"c', "closing quote"),
        ('2,"b', "never closed"),
    ],
)
def test_a_broken_row_is_named_or_skipped(save, row, cause):
    path = save("a.csv", f'Title\nid,text\n1,"a\na"\n{row}\n3,c\n')
    assert "a.csv, line 5: " in refusal(path)
    assert cause in refusal(path)
    result = read(path, on_bad_record="skip")
    assert (result.documents, [record.place for record in result.tally.bad_records]) == (
        ["a\na", "c"],
        ["line 5"],
    )


def test_a_late_quote_in_a_tsv_file_that_quotes_nothing_is_text(save):
    table = "id\ttext\n" + f"1\t{'x' * 1000}\n" * 1100 + '2\t"Go," he said\n3\t"open\n'
    assert read(save("a.tsv", table)).documents[-2:] == ['"Go," he said', '"open']


def test_a_header_that_is_only_a_guess_is_quoted_and_the_option_decides(save):
    path = save("a.csv", "Great flour\nIt turns.\nIt froze.\n")
    guessed, told = read(path), read(path, header="no")
    assert "the first row ('Great flour') may be a header or data" in guessed.doubts
    assert read(save("b.csv", "review\nIt turns.\nIt froze.\n")).doubts == ""
    assert (told.documents, told.tally.doubts) == (["Great flour", "It turns.", "It froze."], {})
    assert read(save("a.csv", "id,body\n1,It turns.\n")).tally.doubts == {}
    assert read(save("a.csv", "text\nIt turns.\n"), header="no").documents == ["text", "It turns."]
    assert read(save("a.csv", "What did you think?\nFine.\n"), header="yes").documents == ["Fine."]


@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "sentences.txt", "unnamed"])
@pytest.mark.parametrize("label", ["pos", "2"])
def test_a_column_number_reads_a_table_without_a_header(save, name, label):
    texts = ["Great flour, really", '"Go," he said.', "It turns, all day."]
    path = save(name, "".join(f"{label}\t{text}\n" for text in texts))
    assert read(path, text_field="2").documents == texts


def test_a_column_number_works_below_a_header(save):
    path = save("a.csv", "label,review,n\npos,Great flour,1\nneg,Bad,2\n")
    assert read(path, text_field="2", header="yes", where="label == pos").documents == ["Great flour"]
    assert "('label', 'review', 'n') may be a header" in read(path, text_field="2").doubts
    assert read(save("a.csv", "id,text\n1,One.\n"), text_field="2").documents == ["One."]


@pytest.mark.parametrize(
    "text", ["磨坊很好,面粉便宜\n送货太慢,不会再买\n味道不错,推荐", "да,нет\nхорошо,спасибо\nнет,никогда"]
)
def test_short_sentences_with_commas_are_not_a_table(save, text):
    assert read(save("a.txt", text)).documents == text.split("\n")
    assert read(save("a.txt", "标签,内容\n1,很好\n0,太慢\n")).documents == ["很好", "太慢"]


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("start", ["", "id,text\n", "id,text\n" + f"0,{'x' * 1000}\n" * 1100], ids=range(3))
def test_backslash_escapes_need_the_option_that_the_error_names(save, delimiter, start):
    rows = ['1,"She said \\"go\\" to me."', '2,"C:\\\\new\n\\"5\\""', "3,C:\\temp"]
    path = save("a.csv", (start + "\n".join(rows)).replace(",", delimiter))
    assert read(path, csv_escape="backslash").documents[-3:] == [
        'She said "go" to me.',
        'C:\\new\n"5"',
        "C:\\temp",
    ]
    assert "pass --csv-escape backslash" in refusal(path, on_bad_record="skip")


def test_a_backslash_before_a_closing_quote_is_text_by_default(save):
    texts = ["ends, with \\", 'print("\\"")']
    assert read(save("a.csv", as_csv(texts))).documents == texts


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_a_table_over_the_column_limit_is_refused(save, name):
    def table(width):
        return as_rows([["text", *(f"c{n}" for n in range(width - 1))], ["words", *[0] * (width - 1)]])

    assert read(save(name, table(20_000))).documents == ["words"]
    for width in (20_001, 300_000):
        assert "limit of 20,000 columns" in refusal(save(name, table(width)), on_bad_record="skip")


both_columnar = pytest.mark.parametrize("write", [as_parquet, as_arrow])


@both_columnar
@pytest.mark.parametrize(
    "kind",
    [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int32(), pa.string())],
)
def test_every_kind_of_string_column_is_read(save, write, kind):
    texts = pa.array([*DOCUMENTS, None, "", DOCUMENTS[0]], kind)
    result = read(save("a", write(pa.table({"other": [[1.5]] * len(texts), "Text": texts}))))
    assert result.documents == [*DOCUMENTS, DOCUMENTS[0]]
    assert (result.tally.counts["dropped.null_texts"], result.tally.counts["dropped.empty_texts"]) == (1, 1)


@both_columnar
def test_a_nested_column_is_read(save, write):
    pages = [{"n": 1, "b": "one"}, None, {"n": 2, "b": None}, {"n": 3, "b": "two"}]
    result = read(save("a", write(pa.table({"text": list("wxyz"), "a": pages}))), text_field="a.b")
    assert (result.documents, result.tally.counts["dropped.null_texts"]) == (["one", "two"], 2)


@both_columnar
def test_the_only_string_column_is_taken_or_candidates_are_listed(save, write):
    result = read(save("a", write(pa.table({"id": [1], "texts": ["a"], "vector": [[0.5]]}))))
    assert (result.documents, result.notes) == (["a"], "text taken from 'texts', the only text column")
    assert "choose one of 'a', 'b'" in refusal(save("a", write(pa.table({"a": ["x"], "b": ["y"]}))))
    assert "'text' holds int64, not strings" in refusal(save("a", write(pa.table({"text": [1]}))))


@both_columnar
def test_a_string_that_is_not_utf8_names_its_row(save, write):
    texts = pa.array([b"a", b"b\xed\xa0\x80", b"c", b"d", b"caf\xe9"]).view(pa.string())
    path = save("a", write(pa.table({"text": texts})))
    assert "row 5: the text is not UTF-8" in refusal(path, slice_bytes=50)
    assert read(path, on_bad_record="skip").documents == ["a", "b\ufffd", "c", "d"]
    assert read(path, encoding="latin-1").documents[-1] == "café"


@both_columnar
def test_a_truncated_columnar_file_is_always_an_error(save, write):
    data = write(DOCUMENTS)
    for length in range(8, len(data), 8):
        assert "truncated" in refusal(save("a", data[:length]), on_bad_record="skip")


def test_joined_arrow_streams_are_refused_and_not_cut_short(save):
    assert "more data follows" in refusal(save("a.arrow", as_arrow(DOCUMENTS) * 2))


def test_the_size_limit_of_the_csv_module_is_neither_used_nor_changed(save):
    limit = csv.field_size_limit()
    assert read(save("a.csv", as_csv(["x" * (limit + 1)]))).documents == ["x" * (limit + 1)]
    assert csv.field_size_limit() == limit == 131072


def test_an_escaped_delimiter_is_not_skipped_as_a_broken_row(save):
    path = save("a.csv", "id,text\n1,Flour\\, and bread\n2,Two.\n3,Three.\n")
    assert "--csv-escape backslash" in refusal(path, on_bad_record="skip")
    assert read(path, csv_escape="backslash").documents == ["Flour, and bread", "Two.", "Three."]


def test_numbers_stay_numbers_with_an_error_and_a_total_among_them(save):
    rows = [f"{n},{'#N/A' if n == 2 else n},It turns {n}." for n in range(6)]
    result = read(save("a.csv", "\n".join(["id,stars,review", *rows, "Total,#DIV/0!,"])))
    assert (result.documents, result.doubts) == ([f"It turns {n}." for n in range(6)], "")


def test_the_lower_of_two_header_rows_names_the_columns(save):
    result = read(save("a.csv", "Order,Rating,Answer\nid,stars,review\n1,5,It turns.\n2,4,It froze.\n"))
    assert (result.documents, result.tally.counts["dropped.title_rows"]) == (["It turns.", "It froze."], 1)
    assert read(save("a.csv", "review \nIt turns.\nIt froze.\n")).doubts == ""
