"""A generator's reasoning never becomes a reference answer."""

import pytest

from interp.instructions.making.replies import Replies, Reply, without_thought


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<think>Hm.</think>42", "42"),
        ("Let me add.\nSo 42.</think>\n42", "\n42"),
        ("<think>It was cut off", ""),
        ("Write <think> and </think> as tags.", "Write <think> and </think> as tags."),
        ("42", "42"),
    ],
)
def test_a_thought_is_dropped_with_or_without_its_opening_tag(reply, answer):
    assert without_thought(reply) == answer


def test_a_reply_that_was_stored_with_its_thought_is_read_without(tmp_path):
    Replies(tmp_path / "replies").keep("key", Reply("Let me add.</think>\n42", whole=True))
    assert Replies(tmp_path / "replies").known["key"] == Reply("42", whole=True)
