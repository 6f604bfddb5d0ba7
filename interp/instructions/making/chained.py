"""Records whose instructions chain our skills, and so have exact answers."""

import tomllib
from functools import cache
from random import Random
from typing import Any, TypeVar

from interp.dataset.tasks.builtin import DATA, word_list
from interp.instructions.making.chains import Chain, answer, chains, effect

Thing = TypeVar("Thing")
Pools = dict[str, list[tuple[str, ...]]]
"""For each class of word, its entries. An adjective's entry holds its opposite too."""

_HELD_OUT = 0.2


def chained_records(order: int, split: str, count: int, seed: int) -> list[dict[str, Any]]:
    """The test set has words of its own. Above order 1, every other record has such a chain too."""
    pools = {
        kind: _split(entries, f"{seed} {kind}")[split == "test"]
        for kind, entries in _words().items()
    }
    shared, held_out = _split_chains(order, seed)
    random = Random(f"{seed} {order} {split}")
    records: dict[tuple[str, str], dict[str, Any]] = {}
    while len(records) < count:
        new = split == "test" and bool(held_out) and len(records) % 2 == 1
        record = _record(random.choice(held_out if new else shared), pools, random)
        facts = {"order": order, "split": split, "held_out": new, "source": "chained"}
        records.setdefault((record["instruction"], record["input"]), record | facts)
    return list(records.values())


def _record(chain: Chain, pools: Pools, random: Random) -> dict[str, Any]:
    shape = random.choice(chains(len(chain))[chain])
    drawn = {kind: random.sample(entries, shape.count(kind)) for kind, entries in pools.items()}
    words = tuple(random.choice(drawn[kind].pop()) for kind in shape)
    *steps, last = (random.choice(_material()["wordings"][name]) for name in chain)
    opening, between, closing = random.choice(_material()["joints"])
    text = opening + between.join(steps) + closing + last if steps else last
    return {
        "instruction": f"{text[0].upper()}{text[1:]}.",
        "input": " ".join(words),
        "output": " ".join(answer(chain, shape, words)),
        "chain": "+".join(chain),
    }


@cache
def _split_chains(order: int, seed: int) -> tuple[list[Chain], list[Chain]]:
    """Chains that do the same stay together. Every single skill is trained."""
    if order == 1:
        return list(chains(order)), []
    alike: dict[object, list[Chain]] = {}
    for chain in chains(order):
        alike.setdefault(effect(chain), []).append(chain)
    kept, held = _split(list(alike.values()), f"{seed} {order}")
    return [c for group in kept for c in group], [c for group in held for c in group]


def _split(things: list[Thing], seed: str) -> tuple[list[Thing], list[Thing]]:
    shuffled, count = Random(seed).sample(things, len(things)), round(_HELD_OUT * len(things))
    return shuffled[count:], shuffled[:count]


@cache
def _material() -> dict[str, Any]:
    return tomllib.loads((DATA / "instructions" / "chains.toml").read_text("utf-8"))


def _words() -> Pools:
    """Only words with one right answer, which no other word shares or could be taken for."""
    verbs, opposites = word_list("verbs"), word_list("opposites")
    return {
        "verb": [
            (verb,)
            for verb, (past, *others) in verbs.items()
            if not (others or verb in opposites or past in opposites or past in verbs)
        ],
        "adjective": [(word, opposites[word][0]) for word in _material()["adjectives"]],
        "number": [(str(number),) for number in range(10, 99)],
    }
