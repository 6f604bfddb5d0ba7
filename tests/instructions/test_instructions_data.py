"""Chained records, users' files, and their statistics."""

import json
import subprocess
import sys
from itertools import product

import pytest
from rouge_score.rouge_scorer import RougeScorer

import interp
from interp import instructions
from interp.cli.main import main
from interp.dataset.tasks.builtin import word_list
from interp.instructions.making.chained import _material
from interp.instructions.making.chains import chains
from interp.instructions.records import hold_out, load_records


def keeping_case(mapping):
    def change(word):
        new = mapping.get(word.lower(), word)
        return new.upper() if word.isupper() else new

    return lambda words: [change(word) for word in words]


PAIRS = {word: word_list("opposites")[word][0] for word in _material()["adjectives"]}
BY_HAND = {
    "past-tense": keeping_case({verb: past[0] for verb, past in word_list("verbs").items()}),
    "opposition": keeping_case(PAIRS | {other: word for word, other in PAIRS.items()}),
    "plus-one": lambda words: [str(int(w) + 1) if w.isdigit() else w for w in words],
    "capitalization": lambda words: [word.upper() for word in words],
    "first-capital": lambda words: [words[0].upper(), *words[1:]],
    "swap": lambda words: list(reversed(words)),
    "repetition": lambda words: words + words,
    "rotation": lambda words: words[1:] + words[:1],
    "exchange": lambda words: words[1::-1] + words[2:],
    "drop-last": lambda words: words[:-1],
}


def follow(chain, text):
    words = text.split()
    for name in chain:
        words = BY_HAND[name](words) if len(words) > 1 else words
    return " ".join(words)


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return path


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made") / "data"
    return instructions.make(out=folder, train_records=300, test_records=60)


@pytest.fixture(scope="module")
def data(made):
    return load_records([made])


def test_each_output_follows_from_the_instructions_own_words(data):
    assert len({(r.instruction, r.input) for r in data.records}) == 4 * 360
    for record in data.records:
        text = record.instruction.lower()
        wordings = _material()["wordings"].items()
        steps = sorted((text.index(w), name) for name, own in wordings for w in own if w in text)
        chain = [name for _, name in steps]
        assert (len(chain), "+".join(chain)) == (record.order, record.chain)
        assert record.output == follow(chain, record.input)
        assert len(record.output.split()) >= 4


def test_no_shorter_chain_gives_a_records_answer(data):
    for record in data.records[::20]:
        for length in range(record.order):
            shorter = product(BY_HAND, repeat=length)
            assert record.output not in {follow(chain, record.input) for chain in shorter}
    assert ("first-capital", "capitalization") not in chains(2)
    assert len(chains(4)) > 3000


def test_words_and_chains_are_held_out(data):
    train, test = data.split("train"), data.split("test")
    trained = {word for r in train for word in r.input.split()}
    assert not trained & {word for r in test for word in r.input.split()}
    assert [sum(r.held_out for r in test if r.order == n) for n in (1, 2, 3, 4)] == [0, 30, 30, 30]
    held = {r.chain for r in test if r.held_out}
    assert not held & {r.chain for r in train}

    def effect(chain):  # Steps that commute do the same in either order.
        inputs = ["go 11 high run lucky", "high go run lucky 11", "11 lucky high go run"]
        return tuple(follow(chain.split("+"), text) for text in inputs)

    assert not {effect(c) for c in held if c.count("+") == 1} & {effect(r.chain) for r in train}


def test_the_seed_alone_decides_and_nothing_is_lost(made, tmp_path):
    options = {"out": tmp_path / "again", "train_records": 300, "test_records": 60}
    train = instructions.make(**options) / "train.jsonl"
    assert train.read_bytes() == (made / "train.jsonl").read_bytes()
    with pytest.raises(interp.InterpError, match="already holds"):
        instructions.make(**options)
    instructions.make(**options, seed=1, overwrite=True)
    assert train.read_bytes() != (made / "train.jsonl").read_bytes()
    (train.parent / "notes.txt").write_text("mine")
    with pytest.raises(interp.InterpError, match="files of your own"):
        instructions.make(**options, overwrite=True)


def test_a_plain_alpaca_file_gets_an_order_and_a_split_with_warnings(tmp_path):
    rows = [{"instruction": f"Say {n % 14}.", "input": " ", "output": n} for n in range(28)]
    (tmp_path / "alpaca.json").write_text(json.dumps([*rows, {"instruction": "?", "output": ""}]))
    (tmp_path / "order_3.csv").write_text(
        'Instruction;Output;Split\nCount\xa0on.;"007";TEST\n', "utf-8"
    )
    with pytest.warns(UserWarning):
        data = load_records([tmp_path / "alpaca.json", tmp_path / "order_3.csv"])
        hold_out(data, seed=0)
    told = " ".join(data.warnings)
    assert all(
        part in told for part in ("as order 1", "as order 3", "Left out 1", "4 of them", "no-break")
    )
    test = data.split("test")
    assert [(r.order, r.input) for r in test] == [(1, "")] * 4 + [(3, "")]
    assert test[-1].output == "007"
    assert not {r.instruction for r in test} & {r.instruction for r in data.split("train")}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"order": 1.5}, "line 2: order should be a whole number"),
        ({"order": None}, "line 2: order is empty"),
        ({"split": "dev"}, "line 2: split should be train or test"),
        ({"instruction": " "}, "line 2: instruction is empty"),
    ],
)
def test_a_bad_record_is_named(change, message, tmp_path, capsys):
    good = {"instruction": "Go.", "output": "Gone.", "order": 1}
    path = write(tmp_path / "own.jsonl", [good, good | change])
    assert main(["instructions", "stats", "--data", str(path), "--out", str(tmp_path / "r")]) == 1
    assert message in capsys.readouterr().err


def test_statistics_by_hand(tmp_path):
    rows = [
        ("Name a red fruit.", "", "An apple.", 1),
        ("Name a fruit", "one, two three", "Fig", 1),
        ("翻译这句话", "", "A B C D", 2),
        ("翻译", "", "A B", 2),
    ]
    keys = ("instruction", "input", "output", "order")
    path = write(tmp_path / "own.jsonl", [dict(zip(keys, row, strict=True)) for row in rows])
    instructions.stats(data=path, out=tmp_path / "run")
    first, second = interp.open_run(tmp_path / "run").tables["summary"].to_numpy().tolist()
    assert first == pytest.approx([1, 2, 0.5, 3.5, 3, 1.5, 6 / 7, 6 / 10])
    assert second == pytest.approx([2, 2, 1, 3.5, float("nan"), 3, 4 / 7, 4 / 7], nan_ok=True)


def test_nearest_neighbours_are_those_of_an_exhaustive_search(data, tmp_path):
    texts = [r.instruction.lower() for r in data.records if r.order == 3][:40]
    path = write(tmp_path / "x.jsonl", [{"instruction": t, "output": 1, "order": 3} for t in texts])
    table, scorer = instructions.stats(data=path).tables["neighbours"], RougeScorer(["rougeL"])
    for text, found in zip(table["instruction"], table["nearest_instruction"], strict=True):
        scores = sorted(scorer.score(text, other)["rougeL"].fmeasure for other in texts)
        assert found == pytest.approx(scores[-2])


def test_without_the_extra_make_works_and_the_rest_says_what_to_install(tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["peft", "openai", "rouge_score", "sacrebleu"]))
from interp.cli.main import main
assert main(["instructions", "train", "--help"]) == 0 and "pandas" not in sys.modules
assert main("instructions make --out d --train-records 2 --test-records 2".split()) == 0
assert main("instructions stats --data d".split()) == 1
assert main("instructions train --data d --out r".split()) == 1
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count(b"interp-compose[tune]") == 2


def test_a_users_folder_is_kept_under_any_spelling_of_its_path(tmp_path):
    notes = tmp_path / "mine" / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("keep")
    with pytest.raises(interp.InterpError, match="files of your own"):
        instructions.make(out=tmp_path / "missing" / ".." / "mine", train_records=1, test_records=1)
    assert notes.read_text() == "keep"
