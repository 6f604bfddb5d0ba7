"""Work on users' disks is filed under these keys. The values are those of the released code."""

from interp.experiments.sweep import grid
from interp.runs.store import digest


def test_a_generators_reply_keeps_its_key():
    assert digest(["answer", 3, 'Übersetze: "yes"']) == "eac54ad14c9e5ab1"


def test_a_sweeps_cell_keeps_its_key():
    place = {"task": "past-tense+swap", "k": 2}
    records = ([{"context": "é\n"}], [])
    assert grid.digest(place, records, 1) == "f8e569e042d74277f7e2df40a36a5594"
