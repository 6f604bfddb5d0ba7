"""Workbooks, Parquet, gzip, old code pages and stray quotes."""

import gzip

import pandas as pd
import pytest

import interp
from interp.dataset.files.prompt_files import read_prompts

TABLE = pd.DataFrame(
    {
        "context": "cat: 1\noak: 2\n",
        "query": ["NA", "007", "null:", "é:"],
        "kind": ["a", "b", "a", "b"],
        "answer": ["1.50", "TRUE", "", "1e3"],
    }
)
WRITERS = {
    "t.xlsx": lambda path: TABLE.to_excel(path, index=False, startrow=2),
    "t.parquet": lambda path: TABLE.set_axis([5, 3, 9, 1]).to_parquet(path),
    "t.csv.gz": lambda path: TABLE.to_csv(path, index=False),
    "t.jsonl.gz": lambda path: TABLE.to_json(path, orient="records", lines=True),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", WRITERS)
def test_cells_stay_text(name, tmp_path):
    WRITERS[name](tmp_path / name)
    wanted = interp.Episode.from_text(
        TABLE["context"][0], *(TABLE[name] for name in TABLE.columns[1:])
    )
    assert read_prompts(tmp_path / name) == [wanted]


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_off_gets_one_line(name, tmp_path):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(interp.InterpError, match="Cannot read"):
        read_prompts(path)


def test_numbers_and_lists_keep_their_form(tmp_path):
    table = pd.DataFrame({"query": ["a", "b"], "kind": [1, 2], "answer": pd.array([7, None])})
    table.to_excel(tmp_path / "t.xlsx", index=False)
    table.assign(alternatives=[["x", "y"], []]).to_parquet(tmp_path / "t.parquet")
    for name, answers in (("t.xlsx", ("7",)), ("t.parquet", ("7", "x", "y"))):
        (episode,) = read_prompts(tmp_path / name)
        assert (episode.context, episode.kinds) == ("", ["1", "2"])
        assert [query.answers for query in episode.queries] == [answers, ()]


def test_the_limit_is_on_what_gzip_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr("interp.dataset.limits.FILE_BYTES", 2**20)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"a" * 2**21))
    with pytest.raises(interp.InterpError, match="over the limit of 1 MB"):
        read_prompts(tmp_path / "t.csv.gz")


@pytest.mark.parametrize(
    ("word", "encoding", "read"),
    [("þjóð", "cp1252", "þjóð"), ("čaj", "cp1250", "èaj"), ("Bär", "mac-roman", "BŠr")],
)
def test_windows_1252_is_read_with_a_warning_that_shows_a_word(word, encoding, read, tmp_path):
    (tmp_path / "t.csv").write_text(f"query,kind\nplain,a\n{word},b\n", encoding)
    with pytest.warns(UserWarning, match=f"Windows-1252, which gives '{read}'.*as UTF-8"):
        (episode,) = read_prompts(tmp_path / "t.csv")
    assert episode.queries[1].text == read


def test_a_quote_that_joins_rows_of_a_tsv_is_named_and_a_quoted_cell_is_not(tmp_path):
    path = tmp_path / "t.tsv"
    path.write_text('query\tkind\nfirst\ta\n"so he said\ta\nmiddle\tb\nand left"\ta\n')
    with pytest.raises(interp.InterpError, match=r"line 3: a quote .* joins 3 lines"):
        read_prompts(path)
    TABLE.to_csv(path, sep="\t", index=False)
    assert len(read_prompts(path)[0].queries) == 4


def test_what_pandas_writes_by_default_is_told_how_to_save(tmp_path):
    TABLE.to_json(tmp_path / "t.json")
    TABLE.assign(answer="a", alternatives=[["x"]] * 4).to_csv(tmp_path / "t.csv", index=False)
    for name in ("t.json", "t.csv"):
        with pytest.raises(interp.InterpError, match='orient="records"'):
            read_prompts(tmp_path / name)
