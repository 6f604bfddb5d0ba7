"""The nearest of many texts by ROUGE-L, without aligning a text with each of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from interp.instructions.metrics import rouge_l, words


class Neighbours:
    """Two texts' common subsequence is at most the words that they share, which an index counts."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._texts: list[str] = []
        self._lengths: list[int] = []
        self._holders: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        for text in texts:
            self.add(text)

    def add(self, text: str) -> None:
        for occurrence in _occurrences(text):
            self._holders[occurrence].append(len(self._texts))
        self._texts.append(text)
        self._lengths.append(len(words(text)))

    def nearest(self, text: str, without: int | None = None, least: float = 0.0) -> float:
        """The highest ROUGE-L with any text but the one at `without`. Exact from `least` up."""
        shared = np.zeros(len(self._texts))
        for occurrence in _occurrences(text):
            shared[self._holders.get(occurrence, [])] += 1
        bounds = 2 * shared / np.maximum(np.array(self._lengths) + len(words(text)), 1)
        best = 0.0
        for index in np.argsort(-bounds):
            if bounds[index] <= max(best, least - 1e-9):
                break
            if index != without:
                best = max(best, rouge_l(text, self._texts[index]))
        return round(best, 12)  # So that 7 words of 10 reach a threshold of 0.7.


def _occurrences(text: str) -> list[tuple[str, int]]:
    return [(word, nth) for word, count in Counter(words(text)).items() for nth in range(count)]
