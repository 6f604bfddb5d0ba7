"""Records as token ids, and the batches that training reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import torch

from interp.dataset.files.alpaca import alpaca_prompt
from interp.instructions.records import Record

IGNORED = -100

# Batches whose records are sorted by length together. More would pad less, and mix less.
_WINDOW = 4


@dataclass(frozen=True)
class Encoded:
    ids: list[int]
    """The prompt, the response, a line break and the EOS."""
    start: int
    """Where the response starts."""


def encode(tokenizer: Any, record: Record) -> Encoded:
    prompt, response = alpaca_prompt(record.instruction, record.input), f" {record.output}\n"
    own, whole = _ids(tokenizer, prompt), _ids(tokenizer, prompt + response)
    if whole[: len(own)] != own:
        # A token spans the boundary. The prompt must stay as the model will see it in the test.
        whole = own + tokenizer.encode(response, add_special_tokens=False)
    return Encoded([*whole, tokenizer.eos_token_id], len(own))


def _ids(tokenizer: Any, text: str) -> list[int]:
    """With a BOS if the tokenizer adds one, but no closing token, as in the other commands."""
    (encoding,) = tokenizer([text], padding=False, truncation=False, verbose=False).encodings
    return encoding.ids[: len(encoding.ids) - encoding.special_tokens_mask[::-1].index(0)]


def schedule(records: Sequence[Encoded], epochs: int, batch_size: int, seed: int) -> list[Encoded]:
    """Every epoch's records in a row. Fixed in advance, so a resumed run reads the same batches."""
    random = Random(seed)
    shuffled = [record for _ in range(epochs) for record in random.sample(records, len(records))]
    rows: list[Encoded] = []
    for start in range(0, len(shuffled), _WINDOW * batch_size):
        window = sorted(shuffled[start : start + _WINDOW * batch_size], key=lambda r: len(r.ids))
        batches = [window[at : at + batch_size] for at in range(0, len(window), batch_size)]
        batches.sort(key=lambda batch: (len(batch) < batch_size, random.random()))
        rows += [record for batch in batches for record in batch]
    return rows


def collate(records: Sequence[Encoded], pad: int) -> dict[str, Any]:
    """Only responses have labels, and only the columns that predict one are unembedded."""
    width = max(len(record.ids) for record in records)

    def padded(rows: list[list[int]], filler: int) -> torch.Tensor:
        return torch.tensor([row + [filler] * (width - len(row)) for row in rows])

    return {
        "input_ids": padded([r.ids for r in records], pad),
        "attention_mask": padded([[1] * len(r.ids) for r in records], 0),
        "labels": padded([[IGNORED] * r.start + r.ids[r.start :] for r in records], IGNORED),
        "logits_to_keep": width - min(record.start for record in records) + 1,
        "use_cache": False,
    }
