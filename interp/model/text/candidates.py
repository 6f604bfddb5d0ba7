"""A query's candidate answers as tokens, and what the model makes of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from interp.dataset.episode import Query
from interp.dataset.grading import candidates, grade
from interp.dataset.sampling.writing import around_answer
from interp.model.text.framing import Frame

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

    def reset(self) -> None:
        self.ids.clear()


class Speller:
    """Between text and tokens, for outputs."""

    def __init__(self, tokenizer: Any, end_ids: Sequence[int], frame: Frame) -> None:
        self._tokenizer, self._end_ids, self._frame = tokenizer, set(end_ids), frame
        if frame.is_chat:
            # The token that ends a turn is often not the tokenizer's EOS.
            closing = tokenizer.encode(frame.closing.strip(), add_special_tokens=False)[:1]
            self._end_ids |= set(closing) & set(tokenizer.added_tokens_decoder)
        self.ends_line = cache(lambda token: token in self._end_ids or "\n" in self._text([token]))

    def reply(self, query: Query, every_candidate: bool) -> Reply:
        """A reply with no output yet. Without `every_candidate`, only the answer is drafted."""
        lead, tail = around_answer(query)
        # The line ends as the context's lines do: some tokenizers have one token for "\n\n".
        before, ending, frame = query.text, f"{query.after_answer}input", self._frame
        if frame.is_chat:
            before, lead = before + frame.tail, frame.opening + lead.lstrip()
            ending = f"{frame.closing}\n"
        start = len(self._after(before, lead.rstrip()))
        drafts = {}
        for name, answer in candidates(query).items() if query.scorable else ():
            ids = self._after(before, f"{lead}{answer}{tail}{ending}")
            end = next((n for n, token in enumerate(ids, 1) if self.ends_line(token)), len(ids))
            drafts[name] = Draft(ids[:end], start)
        longest = max((len(draft.ids) for draft in drafts.values()), default=0)
        for answer in query.answers[1:] if query.scorable else ():
            longest = max(longest, len(self._after(before, f"{lead}{answer}{tail}")) + 1)
        kept = {name: each for name, each in drafts.items() if every_candidate or name == "answer"}
        return Reply(query, kept, SLACK + longest, self.ends_line)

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

    def end_alike(self, token: int, other: int) -> bool:
        """Whether both end the line, with the same text before its end."""
        texts = (self._text([] if t in self._end_ids else [t]) for t in (token, other))
        same = len({text.partition("\n")[0].rstrip() for text in texts}) == 1
        return same and self.ends_line(token) and self.ends_line(other)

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
