"""The nearest of many texts by ROUGE-L, without aligning a text with each of them."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from interp.instructions.metrics import words


class Neighbours:
    """Two texts' common subsequence is at most the words that they share, which an index counts."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._texts: list[tuple[str, ...]] = []
        # Arrays grow like lists, and NumPy reads them without a copy.
        self._lengths = array("q")
        self._holders: dict[tuple[str, int], array[int]] = defaultdict(lambda: array("q"))
        for text in texts:
            self.add(text)

    def add(self, text: str) -> None:
        """Make the text one that `nearest` compares with."""
        for occurrence in _occurrences(text):
            self._holders[occurrence].append(len(self._texts))
        self._texts.append(words(text))
        self._lengths.append(len(words(text)))

    def nearest(self, text: str, without: int | None = None, least: float = 0.0) -> float:
        """The highest ROUGE-L with any text but the one at `without`. Exact from `least` up."""
        shared = np.zeros(len(self._texts))
        for occurrence in _occurrences(text):
            shared[np.asarray(self._holders[occurrence])] += 1
        text_words = words(text)
        bounds = 2 * shared / np.maximum(np.asarray(self._lengths) + len(text_words), 1)
        best = 0.0
        # For each word, a bit at every place where the text has it.
        places: Counter[str] = Counter()
        for place, word in enumerate(text_words):
            places[word] |= 1 << place
        near = np.flatnonzero(bounds >= least)
        for index in near[np.argsort(-bounds[near])]:
            if bounds[index] <= best:
                break
            if index != without:
                other = self._texts[index]
                common = _common(places, len(text_words), other)
                best = max(best, 2 * common / (len(text_words) + len(other)))
        return best


def _common(places: dict[str, int], length: int, other: tuple[str, ...]) -> int:
    """The length of the longest common subsequence, with a row of the usual table as one integer.

    rouge_score fills that table cell by cell, which is too slow for a search.
    """
    row = ones = (1 << length) - 1
    for word in other:
        matches = row & places.get(word, 0)
        row = (row + matches) | (row - matches)
    return length - (row & ones).bit_count()


def _occurrences(text: str) -> list[tuple[str, int]]:
    """Each word, numbered by its repeats: two texts share it as often as both have it."""
    return [(word, nth) for word, count in Counter(words(text)).items() for nth in range(count)]
