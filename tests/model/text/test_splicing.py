"""A context that is tokenised once gives the tokens of whole prompts."""

import numpy as np
import pytest
import tiny
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import interp
from interp.model.text import splicing

PIECES = ["in", "put", ":", " ", "   ", "\n", "\n\n", "é", "語", "🙂", " a", "#", "123", "</s>"]


def texts(seed):
    random = np.random.default_rng(seed)
    start = "".join(random.choice(PIECES, 200))
    # A long run of one piece is split according to where it begins.
    start += random.choice(PIECES) * int(random.choice([0, 150, 301]))
    return start, ["".join(random.choice(PIECES, random.integers(1, 6))) for _ in range(5)]


def assert_as_whole(tokenizer):
    for seed in range(60):
        start, endings = texts(seed)
        spliced = splicing.encode_alike(tokenizer, start, endings)
        for got, ending in zip(spliced, endings, strict=True):
            whole = tokenizer(start + ending, add_special_tokens=False)
            assert got.ids.tolist() == whole.input_ids
            wanted = splicing.with_ends(whole.encodings[0], len(start + ending))
            assert got.ends.tolist() == wanted.ends.tolist()


def test_byte_level():
    assert_as_whole(tiny.tokenizer())


def test_without_splitting_into_words_as_mistral_and_llama_2():
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    trainer = trainers.BpeTrainer(vocab_size=150, max_token_length=12, show_progress=False)
    core.train_from_iterator([texts(seed)[0] for seed in range(60)], trainer)
    assert_as_whole(PreTrainedTokenizerFast(tokenizer_object=core))


@pytest.mark.weights
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "distilbert/distilgpt2"])
def test_real_tokenizers(name):
    assert_as_whole(AutoTokenizer.from_pretrained(name))


def test_the_context_is_not_tokenised_for_every_query(model, monkeypatch):
    characters, encode = [], splicing.encode

    def counted(tokenizer, texts):
        characters.extend(map(len, texts))
        return encode(tokenizer, texts)

    monkeypatch.setattr(splicing, "encode", counted)
    episode = interp.task("past-tense+swap").episode(queries=20)
    model.info.tokenise(episode)
    assert 0 < sum(characters) < sum(map(len, episode.prompts)) / 3
