"""The token that stands for each string that the lens follows, and for its control."""

from dataclasses import replace
from typing import NamedTuple

from interp.experiments.lens.names import ANSWER, INPUT, is_step
from interp.experiments.lens.prompts import Strings
from interp.model.text.tokenised import TokenisedEpisode


class Tracked(NamedTuple):
    query_id: int
    tracked: str
    """The string's name."""
    text: str
    token: int
    """The first, as it would follow the prompt."""
    control: int | None
    """That of the same string in another query, if one has a token that this query lacks."""
    ambiguous: bool
    """Whether the answer begins with the same token, or for a step, the input does."""
    recurs: bool
    """Whether a later word of the answer or of the input begins with the same token."""


def tracked_tokens(tokenised: TokenisedEpisode, strings: list[Strings]) -> list[Tracked]:
    """For one episode."""
    words = [
        {name: _first_tokens(tokenised, query, text) for name, text in of_query.items()}
        for query, of_query in enumerate(strings)
    ]
    tracked = []
    for query, own in enumerate(words):
        others = words[query + 1 :] + words[:query]
        present = {token for tokens in own.values() for token in tokens}
        present |= set(tokenised.tokens.suffixes[query].tolist())
        for name, (token, *_) in own.items():
            controls = (other[name][0] for other in others if name in other)
            rivals = [own[rival] for rival in _rivals(name) if rival in own]
            tracked.append(
                Tracked(
                    query,
                    name,
                    strings[query][name],
                    token,
                    control=next((other for other in controls if other not in present), None),
                    ambiguous=any(token == tokens[0] for tokens in rivals),
                    recurs=any(token in tokens[1:] for tokens in rivals),
                )
            )
    return tracked


def _rivals(name: str) -> list[str]:
    """The strings that a sign of this one could really be a sign of."""
    if name == ANSWER:
        return []
    return [ANSWER, INPUT] if is_step(name) else [ANSWER]


def _first_tokens(tokenised: TokenisedEpisode, query: int, text: str) -> list[int]:
    """Of the whole text, and then of each of its later words."""
    tokenizer, asked = tokenised.answer_tokenizer, tokenised.episode.queries[query]
    tokens = []
    for piece in [text, *text.split()[1:]]:
        as_answer = replace(asked, answers=(piece,), skill_answers={}, other_answers={})
        draft = tokenizer.candidates(as_answer, tokenised.tokens.prefix).drafts["answer"]
        tokens.append(tokenizer.first_token(draft))
    return tokens
