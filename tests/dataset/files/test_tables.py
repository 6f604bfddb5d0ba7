"""Users' tables, as editors and spreadsheets save them."""

import csv
import io
import json

import pytest

import interp
from interp.dataset import limits
from interp.dataset.files.tables import read_table

ROWS = [
    ("null", "NA"),
    ("true", "007"),
    ("café", "naïve, “so”"),
    ('say "a";b', "two\nlines"),
    ("-1.50", "=1+1"),
]


def delimited(rows=ROWS, header=("input", "output"), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return out.getvalue()


def read(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = read_table(path, [["input", "output"]], ["alternatives"])
    return [(row.text("input"), row.text("output")) for row in rows]


RECORDS = [{"input": a, "output": b} for a, b in ROWS]
FORMS = {
    "plain.csv": delimited(),
    "bom.csv": delimited().encode("utf-8-sig"),
    "crlf.csv": delimited().replace("\n", "\r\n"),
    "cr.csv": delimited().replace("\n", "\r"),
    "windows.csv": delimited().encode("cp1252"),
    "unicode.txt": delimited(delimiter="\t").encode("utf-16"),
    "unmarked.csv": delimited().encode("utf-16-be"),
    "semicolons.csv": "sep=;\n" + delimited(delimiter=";"),
    "tabs.tsv": delimited(delimiter="\t"),
    "title.csv": "My input, and more\n\n" + delimited(),
    "gaps.csv": delimited([(), ROWS[0], ("", ""), *ROWS[1:], ()]),
    "header.csv": delimited(header=(" Input", "OUTPUT ")),
    "indexed.csv": delimited([(n, *row) for n, row in enumerate(ROWS)], ("", "input", "output")),
    "list.json": json.dumps(RECORDS, indent=2),
    "bom.json": json.dumps(RECORDS, ensure_ascii=False).encode("utf-16"),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, RECORDS)),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_text(name, tmp_path):
    assert read(tmp_path / name, FORMS[name]) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_other_scripts(encoding, tmp_path):
    rows = [("猫", "кошка"), ("قطة", "🐈"), ("a\u2028b", "e\u0301")]
    assert read(tmp_path / "t.csv", delimited(rows).encode(encoding)) == rows


def test_json_values_keep_their_spelling(tmp_path):
    text = '[{"input": 1.50, "output": true}, {"input": -7, "output": 1e3}]'
    assert read(tmp_path / "t.json", text) == [("1.50", "true"), ("-7", "1e3")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", 'input,output\n"a\nb",c\nd,e,f\n', "line 4: 3 cells under 2 columns"),
        ("t.csv", 'input,output\na,b\n"c,d\ne,f\n', "line 3: a quote is not closed"),
        ("t.csv", "title\ninput,result\na,b\n", "line 2: the columns should include input, output"),
        ("t.csv", "input,output,Output\na,b,c\n", "line 1: the column 'output' occurs twice"),
        ("t.csv", "input,output,alternative\na,b,c\n", "Call it alternatives"),
        ("t.csv", "input,output\né,b\nc,".encode() + b"\xe9", "line 3: this is not utf-8"),
        ("t.csv", "input,output\n", "has no rows"),
        ("t.csv", "", "is empty"),
        ("t.csv", b"PK\x03\x04\x14\0\0\0\x08\0\xff\x9c\x01", "a workbook as .xlsx"),
        ("t.jsonl", '{"input": "a", "output": "b"}\n{"input": "c",\n', "line 3: not valid JSON"),
        ("t.json", '[{"input": "a", "output": "b"},\n["c"]]', "line 2: a row should be an object"),
        ("t.json", '[{"input": "a", "output": "b"}', "closing ] is missing"),
        ("t.json", '[{"input": "a", "output": NaN}]', "NaN is not JSON"),
        ("t.json", '[{"input": "a", "output": ["b"]}]', "output should be text"),
        ("t.json", '[{"input": "a", "output": "\\ud800"}]', "not a character"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(name, content, message, tmp_path):
    with pytest.raises(interp.InterpError) as caught:
        read(tmp_path / name, content)
    assert name in str(caught.value) and message in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_space_after_the_delimiter_follows_the_header(tmp_path):
    assert read(tmp_path / "t.csv", "input,output\na, b\n") == [("a", " b")]
    with pytest.warns(UserWarning, match="are skipped"):
        assert read(tmp_path / "t.csv", 'input, output\na, b\nc," d"') == [("a", "b"), ("c", " d")]


def test_an_unknown_column_is_mentioned(tmp_path):
    with pytest.warns(UserWarning, match="ignoring the columns notes"):
        assert read(tmp_path / "t.csv", "input,notes,output\na,b,c\n") == [("a", "c")]


@pytest.mark.parametrize(("limit", "message"), [("ROWS", "4 rows"), ("FILE_BYTES", "over the")])
def test_limits(limit, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, 4)
    with pytest.raises(interp.InterpError, match=message):
        read(tmp_path / "t.csv", delimited())
