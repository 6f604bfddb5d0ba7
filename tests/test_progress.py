import sys

from interp.progress import progress


def test_only_the_outermost_bar_with_steps_shows(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    for outer_steps, inner_shows in [(1, True), (2, False), (1, True)]:
        for _ in progress(range(outer_steps), label="outer", unit="step"):
            with progress(label="inner", unit="step", total=5) as inner:
                assert inner.disable != inner_shows
