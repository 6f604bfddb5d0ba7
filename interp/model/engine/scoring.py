"""From episodes to a table of what the model answered."""

from typing import Any

import torch

from interp.dataset.episode import Episode
from interp.errors import InterpError
from interp.model.engine.decoding import PlainDecoder, TreeDecoder
from interp.model.engine.passes import Reader
from interp.model.text.candidates import Reply, Speller
from interp.model.text.tokens import Tokens


def open_replies(
    speller: Speller, episode: Episode, tokens: Tokens, most: int | None, every_candidate: bool
) -> list[Reply]:
    """A reply for each query, checked against the `most` tokens that the model takes."""
    replies = [speller.reply(query, every_candidate) for query in episode.queries]
    if most is not None:
        for reply, suffix in zip(replies, tokens.suffixes, strict=True):
            prompt = len(tokens.prefix) + len(suffix)
            needed = (
                prompt + max((len(draft.ids) for draft in reply.drafts.values()), default=1) - 1
            )
            if needed > most:
                raise InterpError(
                    f"A prompt with its answer has {needed} tokens, but the model takes at most "
                    f"{most}. Use a shorter context (k, kc); prompts are never truncated."
                )
            reply.limit = min(reply.limit, most - prompt + 1)
    return replies


class Scoring:
    """Takes episodes one by one, so that a reader can watch the same passes."""

    def __init__(self, speller: Speller, decoder: PlainDecoder | TreeDecoder) -> None:
        self._speller, self._decoder = speller, decoder
        self._replies: list[tuple[int, Reply]] = []

    @torch.no_grad()
    def add(
        self, context: int, tokens: Tokens, replies: list[Reply], reader: Reader | None = None
    ) -> None:
        self._decoder.add(tokens, replies, reader)
        self._replies += [(context, reply) for reply in replies]

    @torch.no_grad()
    def records(self) -> list[dict[str, Any]]:
        """A row per query, in the order given."""
        self._decoder.finish()
        return [{"context_id": n, **self._speller.record(reply)} for n, reply in self._replies]
