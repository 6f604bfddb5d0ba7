"""A query's candidate answers as tokens, and what the model makes of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from interp.dataset.episode import Query
from interp.dataset.grading import candidates, grade
from interp.dataset.writing import around_answer

# An output may run this many tokens past the query's longest candidate before it is cut off.
SLACK = 8


@dataclass(frozen=True)
class Draft:
    """A whole output that ends in one candidate. Its last token ends the line."""

    ids: list[int]
    answer_start: int
    """The tokens before this one are the right chain, which is given and not scored."""


@dataclass
class Reply:
    """One query's greedy output and its candidates' log-probabilities, as decoding fills them."""

    query: Query
    drafts: dict[str, Draft]
    limit: int
    ends_line: Callable[[int], bool]
    ids: list[int] = field(default_factory=list)
    log_probs: dict[str, float] = field(default_factory=dict)

    @property
    def done(self) -> bool:
        return bool(self.ids) and (self.ends_line(self.ids[-1]) or len(self.ids) >= self.limit)


class Speller:
    """Between text and tokens, for outputs."""

    def __init__(self, tokenizer: Any, end_ids: Sequence[int]) -> None:
        self._tokenizer, self._end_ids = tokenizer, set(end_ids)
        self.ends_line = cache(lambda token: token in self._end_ids or "\n" in self._text([token]))

    def reply(self, query: Query, every_candidate: bool) -> Reply:
        """A reply with no output yet. Without `every_candidate`, only the answer is drafted."""
        lead, tail = around_answer(query)
        start = len(self._after(query.text, lead.rstrip()))
        drafts = {}
        for name, answer in candidates(query).items() if query.scorable else ():
            # The line ends as the context's lines do: some tokenizers have one token for "\n\n".
            ids = self._after(query.text, f"{lead}{answer}{tail}{query.after_answer}input")
            end = next((n for n, token in enumerate(ids, 1) if self.ends_line(token)), len(ids))
            drafts[name] = Draft(ids[:end], start)
        limit = SLACK + max((len(draft.ids) for draft in drafts.values()), default=0)
        kept = {name: each for name, each in drafts.items() if every_candidate or name == "answer"}
        return Reply(query, kept, limit, self.ends_line)

    def record(self, reply: Reply) -> dict[str, Any]:
        """The reply as a table's row."""
        spoken = [token for token in reply.ids if token not in self._end_ids]
        output = self._text(spoken).partition("\n")[0].strip()
        cut_off = not self.ends_line(reply.ids[-1])
        return {
            "kind": reply.query.kind,
            "query": reply.query.text,
            "answer": reply.query.answer or "",
            "output": output,
            "cut_off": cut_off,
            **(grade(reply.query, output, cut_off) if reply.query.scorable else {"correct": None}),
            **{f"logp_{name}": value for name, value in reply.log_probs.items()},
        }

    def _after(self, before: str, text: str) -> list[int]:
        """The tokens of `text` where it follows `before`, whose own tokens stay as they are."""
        # Where the two would merge, a line break stands in: at the start of a text, some
        # tokenizers add a space that the template does not have.
        for start in (before, "\n", ""):
            own, both = self._tokenizer([start, start + text], add_special_tokens=False).input_ids
            if both[: len(own)] == own:
                break
        return both[len(own) :]

    def _text(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, clean_up_tokenization_spaces=False)
