from collections import Counter
from html.parser import HTMLParser

import pytest

from maskmill.pipeline.report import histograms
from support.decoded import manifest_of, rows_of, sequences_of
from support.toy import toy_definition

OWN_TAGS = (
    "html head meta title style body main section div h1 h2 h3 p b small span del ins bdi ul li "
    "table thead tbody tr th td svg g rect path text"
)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = Counter(), set(), ""
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def test_the_page_is_self_contained_and_holds_the_counts(run, any_dataset, tmp_path):
    before = sorted(any_dataset.rglob("*"))
    result, path = run("report", any_dataset), tmp_path / "here" / "report.html"
    assert (result.status, result.out) == (0, f"{path}\n")
    assert sorted(any_dataset.rglob("*")) == before
    page, manifest = Page(path), manifest_of(any_dataset)
    assert page.tags.keys() <= set(OWN_TAGS.split())
    assert page.tags["svg"] == 4
    assert not page.attributes & {"src", "href"}
    assert "url(" not in page.source
    for figure in (manifest["counts"]["in"]["tokens"], manifest["counts"]["train"]["text_tokens"]):
        assert f"{figure:,}" in page.text
    assert "Empty texts1" in page.text
    assert manifest["fingerprint"] in page.text
    assert 'class="masked"' in page.source.split("<h3>")[1]


def test_the_plots_count_what_is_stored(run, any_dataset):
    plots, rows = run("report", any_dataset, "--json").json["histograms"], list(rows_of(any_dataset))
    manifest = manifest_of(any_dataset)
    lengths = [length for row in rows for length in row["sequence_lengths"]]
    padding = [manifest["config"]["max_seq_length"] - len(row["input_ids"]) for row in rows]
    assert plots["sampled_rows"] == len(rows)
    assert sum(bar["value"] for bar in plots["document_lengths"]) == manifest["counts"]["in"]["documents"]
    for name, values in (("sequence_lengths", lengths), ("row_padding", padding)):
        counts = [sum(bar["first"] <= value <= bar["last"] for value in values) for bar in plots[name]]
        assert [bar["value"] for bar in plots[name]] == counts
        assert sum(counts) == len(values)
    masks = [(mask, len(row["input_ids"])) for row in rows for mask in row["masked_lm_positions"]]
    for bar in plots["mask_positions"][::7]:
        chosen = sum(bar["first"] <= at <= bar["last"] for mask, _ in masks for at in mask)
        offered = sum(len(range(bar["first"], min(length, bar["last"] + 1))) for _, length in masks)
        assert bar["value"] == chosen / offered


def test_the_page_counts_what_the_filters_dropped(run, make, tmp_path):
    folder = make(["ba", "da", "ba " * 20, "ba " * 200], min_tokens=5, max_tokens=100)
    assert run("report", folder).status == 0
    text = Page(tmp_path / "here" / "report.html").text
    assert "Under --min-tokens2Over --max-tokens1" in text
    assert "Passed the filters120" in text


def test_a_large_dataset_is_sampled_and_the_page_says_so(run, built, monkeypatch, tmp_path):
    monkeypatch.setattr(histograms, "SAMPLED_BATCHES", 2)
    result = run("report", built("nsp"), "--json").json
    sampled, rows = result["histograms"]["sampled_rows"], result["counts"]["train"]["rows"]
    assert 0 < sampled < rows
    assert f"{sampled:,} of {rows:,} training rows" in Page(tmp_path / "here" / "report.html").text


def test_corpus_text_and_file_names_stay_text(run, hostile, tmp_path):
    assert run("report", hostile, "--output", tmp_path / "new" / "page.html").status == 0
    page = Page(tmp_path / "new" / "page.html")
    assert page.tags.keys() <= set(OWN_TAGS.split())
    assert "src" not in page.attributes
    for shown in ("<b>\\x1b[31m\\udcff.txt", "a warning about <i>\\x07", "<u>\\x1b[5m.json", "<em>\\x1b[1m"):
        assert shown in page.text
    assert "&lt;" in page.source.split("<h3>")[1].split("</section>")[0]
    assert page.source.replace("\n", "").isprintable()


def test_nothing_is_written_into_the_dataset_unless_asked(run, copy_of, monkeypatch):
    folder = copy_of("mlm")
    monkeypatch.chdir(folder)
    assert run("report", ".").status == 2
    assert not (folder / "report.html").exists()
    assert "is a file of the dataset" in run("report", ".", "--output", "manifest.json").err
    assert run("report", ".", "--output", "report.html").status == 0
    assert run("verify", ".").status == 0


def test_only_its_own_page_is_replaced_unasked(run, built, tmp_path):
    assert run("report", built("mlm")).status == run("report", built("nsp")).status == 0
    path = tmp_path / "here" / "report.html"
    assert manifest_of(built("nsp"))["fingerprint"] in path.read_text(encoding="utf-8")
    path.write_text("someone's work")
    assert run("report", built("mlm")).status == 2
    assert path.read_text() == "someone's work"


def test_a_place_that_cant_take_the_page_gets_one_line(run, built, tmp_path):
    (tmp_path / "file").touch()
    for place, expected in (
        (tmp_path, "not a plain file"),
        (tmp_path / "file" / "page.html", "can't be written"),
    ):
        result = run("report", built("mlm"), "--output", place)
        assert result.status
        assert expected in result.err


def test_the_rates_that_weights_reach_are_shown(run, built, tmp_path):
    result = run("report", built("weights"), "--output", tmp_path / "page.html", "--json")
    words = {word["word"]: word for word in result.json["histograms"]["weighted_words"]}
    ba, sequences = toy_definition("wordpiece")["model"]["vocab"]["ba"], list(sequences_of(built("weights")))
    count = sum(sequence.ids.count(ba) for sequence in sequences)
    rate = sum(s.ids[at] == ba for s in sequences for mask in s.masks for at in mask) / count / 10
    assert words["ba"] == {"word": "ba", "weight": 4, "occurrences": count, "rate": rate}
    assert (words["."]["rate"], words[None]["rate"]) == (0, pytest.approx(rate / 4, rel=0.1))
    assert (
        f"<th>ba</th><td>4</td><td>{count:,}</td><td>{rate:.2%}</td>" in (tmp_path / "page.html").read_text()
    )
