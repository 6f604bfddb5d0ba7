"""Records whose instructions chain our skills, and so have exact answers."""

import tomllib
from functools import cache
from random import Random
from typing import Any, TypeVar

from interp.dataset.tasks.builtin import DATA, word_list
from interp.instructions.making.chains import SkillChain, answer, chains, effect

T = TypeVar("T")
WordsByClass = dict[str, list[tuple[str, ...]]]
"""For each class of word, its entries. An adjective's entry holds its opposite too."""

_HELD_OUT = 0.2


def chained_records(order: int, split: str, count: int, seed: int) -> list[dict[str, Any]]:
    """`count` distinct records of one order and split.

    The test set has words of its own. Above order 1, every other record has such a chain too.
    """
    pools = {}
    for word_class, entries in _words().items():
        for_training, for_test = _split(entries, f"{seed} {word_class}")
        pools[word_class] = for_test if split == "test" else for_training
    shared_chains, held_out_chains = _split_chains(order, seed)
    random = Random(f"{seed} {order} {split}")
    records: dict[tuple[str, str], dict[str, Any]] = {}
    while len(records) < count:
        held_out = split == "test" and bool(held_out_chains) and len(records) % 2 == 1
        chain = random.choice(held_out_chains if held_out else shared_chains)
        record = _record(chain, pools, random)
        facts = {"order": order, "split": split, "held_out": held_out, "source": "chained"}
        records.setdefault((record["instruction"], record["input"]), record | facts)
    return list(records.values())


def _record(chain: SkillChain, pools: WordsByClass, random: Random) -> dict[str, Any]:
    shape = random.choice(chains(len(chain))[chain])
    drawn = {
        word_class: random.sample(entries, shape.count(word_class))
        for word_class, entries in pools.items()
    }
    words = tuple(random.choice(drawn[word_class].pop()) for word_class in shape)
    steps = [random.choice(_material()["wordings"][name]) for name in chain]
    opening, between, closing = random.choice(_material()["joints"])
    text = steps[-1]
    if len(steps) > 1:
        text = opening + between.join(steps[:-1]) + closing + steps[-1]
    return {
        "instruction": f"{text[0].upper()}{text[1:]}.",
        "input": " ".join(words),
        "output": " ".join(answer(chain, shape, words)),
        "chain": "+".join(chain),
    }


@cache
def _split_chains(order: int, seed: int) -> tuple[list[SkillChain], list[SkillChain]]:
    """Chains that do the same stay together. Every single skill is trained."""
    if order == 1:
        return list(chains(order)), []
    alike: dict[object, list[SkillChain]] = {}
    for chain in chains(order):
        alike.setdefault(effect(chain), []).append(chain)
    kept, held = _split(list(alike.values()), f"{seed} {order}")
    shared = [chain for group in kept for chain in group]
    held_out = [chain for group in held for chain in group]
    return shared, held_out


def _split(things: list[T], seed: str) -> tuple[list[T], list[T]]:
    """A random part to train on, and the rest to hold out."""
    shuffled = Random(seed).sample(things, len(things))
    count = round(_HELD_OUT * len(things))
    return shuffled[count:], shuffled[:count]


@cache
def _material() -> dict[str, Any]:
    return tomllib.loads((DATA / "instructions" / "chains.toml").read_text("utf-8"))


def _words() -> WordsByClass:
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
