"""ROUGE-L, BLEU and lengths. All keep case, or a skill such as capitalization would not count."""

import re
from functools import lru_cache
from types import SimpleNamespace

import numpy as np
from jaxtyping import Float
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics import BLEU

# Chinese and Japanese put no spaces between words, so each character counts as one.
_UNSPACED = re.compile("([\u3000-\u30ff\u3400-\u9fff\uff01-\uff0f\uff1a-\uff1f])")
_BLEU = BLEU(tokenize="13a", effective_order=True)


def _spaced(text: str) -> str:
    return " ".join(_UNSPACED.sub(r" \1 ", text).split())


@lru_cache(maxsize=2**16)
def words(text: str) -> tuple[str, ...]:
    """BLEU's tokens without the punctuation, unless there is nothing else."""
    tokens = _BLEU.tokenizer(_spaced(text)).split()
    without_punctuation = [token for token in tokens if any(map(str.isalnum, token))]
    return tuple(without_punctuation or tokens)


_ROUGE = RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=words))


def rouge_l(output: str, reference: str) -> float:
    """The F-measure of the longest common subsequence of words."""
    return float(_ROUGE.score(reference, output)["rougeL"].fmeasure)


def bleu_counts(output: str, reference: str) -> list[int]:
    """Matching 1- to 4-grams, all the output's 1- to 4-grams, and the two lengths."""
    score = _BLEU.sentence_score(_spaced(output), [_spaced(reference)])
    return [*score.counts, *score.totals, score.sys_len, score.ref_len]


def bleu(counts: Float[np.ndarray, "*corpus 10"]) -> Float[np.ndarray, "*corpus"]:
    """The mean of unsmoothed BLEU-1 to BLEU-4, from the sum of a corpus's `bleu_counts`.

    sacrebleu's formula, for all of a bootstrap's corpora at once.
    """
    matching, total, output_length, reference_length = np.split(counts, [4, 8, 9], axis=-1)
    means = np.cumprod(matching / np.maximum(total, 1), axis=-1) ** (1 / np.arange(1, 5))
    brevity = np.exp(np.minimum(0, 1 - reference_length / np.maximum(output_length, 1)))
    return (brevity * means).mean(axis=-1)
