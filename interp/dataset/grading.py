"""Judging what a model wrote for a query. Matches are exact and case-sensitive."""

import re
from typing import Any

from interp.dataset.episode import Query
from interp.dataset.sampling.writing import ARROW, MISSING

_NUMBERED = re.compile(r"Step(\d+):(.*)")


def candidates(query: Query) -> dict[str, str]:
    """The usual answer of each class that has one, the query's own first, under `answer`."""
    named = {**query.skill_answers, **query.other_answers}
    usual = {name: answers[0] for name, answers in named.items() if answers and name != "partial"}
    return ({} if query.answer is None else {"answer": query.answer}) | usual


def grade(query: Query, output: str, cut_off: bool = False) -> dict[str, Any]:
    """The final answer in `output`, whether it is right, and its class.

    An output that was cut off has no final answer, whatever its last words are.
    """
    marks: dict[str, Any] = {}
    final = output
    if (chain := query.chain) is not None:
        written = _steps(output, len(chain.steps))
        # A composite's answer ends its chain, however long the model made that.
        last = list(written.values())[-1]
        ends = chain.answer_step == len(chain.steps) - 1
        final = last if ends else written.get(chain.answer_step, last)
        marks["chain_written"] = float(len(written) > 1)
        for index, accepted in enumerate(chain.steps):
            if accepted != (MISSING,):
                right = len(written) > 1 and written.get(index) in accepted
                marks[f"step{index + 1}_correct"] = float(right)
    final = "" if cut_off else final
    classes = {query.kind: query.answers}
    for name, answers in (*query.skill_answers.items(), *query.other_answers.items()):
        classes.setdefault(name, answers)
    # In the matched design, doing neither skill is copying.
    found = next((name for name, answers in classes.items() if final in answers), "other")
    label = "copy" if found == "neither" else found
    if not query.other_answers:  # A user's own query, whose kind could be called `other`.
        label = "answer" if final in query.answers else "other"
    return {"final": final, "correct": final in query.answers, "class": label, **marks}


def _steps(output: str, expected: int) -> dict[int, str]:
    """Each written step by its index: the one it is numbered with, or else its place.

    Places count back from the end, since a short chain has usually skipped the input's echo.
    """
    parts = [part.strip() for part in output.split(ARROW.strip())]
    steps: dict[int, str] = {}
    for place, text in enumerate(parts, expected - len(parts)):
        numbered = _NUMBERED.fullmatch(text)
        index, step = (int(numbered[1]) - 1, numbered[2].strip()) if numbered else (place, text)
        steps.pop(index, None)
        steps[index] = step
    return steps
