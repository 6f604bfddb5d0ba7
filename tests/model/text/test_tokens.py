"""Tokens that cross from the context into a query, or from a query into its answer."""

import by_hand
import pytest
import tiny

from interp import Episode
from interp.dataset.episode import Query

pytestmark = pytest.mark.usefixtures("terse")


def test_tokens_that_span_the_joins(model):
    plain, tokenizer = tiny.transformer("llama-gqa"), tiny.tokenizer()
    assert len(tokenizer.tokenize("input")) == len(tokenizer.tokenize("output")) == 1
    episode = Episode("a\nin", (Query("put: b\nout", "any", ("put",), before_answer=""),))
    prompt = tokenizer(episode.prompts[0]).input_ids
    tokens = model.info.tokenise(episode)
    assert [*tokens.prefix, *tokens.suffixes[0]] == prompt
    assert tokenizer.decode(tokens.suffixes[0][:1]) == "input"
    # The model has read the prompt's own tokens, so the answer cannot change them.
    answer = tokenizer("put\n", add_special_tokens=False).input_ids
    scores = by_hand.next_log_probs(plain, prompt + answer)
    wanted = sum(scores[len(prompt) - 1 + n, token].item() for n, token in enumerate(answer))
    assert model.score(episode)["logp_answer"][0] == pytest.approx(wanted, abs=1e-3)
