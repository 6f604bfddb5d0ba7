"""A model's greedy answers to test records."""

from collections.abc import Sequence
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from transformers import GenerationConfig

from interp.instructions.encoding import Encoded
from interp.progress import progress

Answer = tuple[str, bool]
"""The text, and whether it was cut off."""

# Rows times the tokens that each may reach, which bounds the key/value cache.
_MOST_TOKENS, _MOST_ROWS = 16_384, 64


def answers(
    model: Any,
    tokenizer: Any,
    records: Sequence[Encoded],
    limit: int,
    context: int,
    one_line: bool,
) -> list[Answer]:
    """Each answer ends at the EOS, after `limit` tokens, or if `one_line` at a line break."""
    stops = {tokenizer.eos_token_id}
    if one_line:
        pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
        stops |= {token for token, piece in enumerate(pieces) if "\n" in piece}
    # A checkpoint's own settings may sample, or penalise repeats: and one skill is to repeat.
    model.generation_config = GenerationConfig(
        do_sample=False, eos_token_id=sorted(stops), pad_token_id=tokenizer.eos_token_id
    )
    limits = [min(limit, context - record.start) for record in records]
    state, found = PartialState(), []
    own = _batches(records, limits)[state.process_index :: state.num_processes]
    for batch in progress(own, label="Answering", unit="batch"):
        prompts = [records[index].ids[: records[index].start] for index in batch]
        rows = _continue(model, prompts, limits[batch[0]])
        for index, row in zip(batch, rows, strict=True):
            end = next((place + 1 for place, token in enumerate(row) if token in stops), None)
            text = tokenizer.decode(
                row[:end], skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            found.append((index, (text.partition("\n")[0] if one_line else text).strip(), not end))
    return [(text, cut_off) for _, text, cut_off in sorted(gather_object(found))]


def _batches(records: Sequence[Encoded], limits: Sequence[int]) -> list[list[int]]:
    """Records with one limit and like lengths."""
    batches: list[list[int]] = []
    for index in sorted(range(len(records)), key=lambda i: (limits[i], records[i].start)):
        room = min(_MOST_ROWS, _MOST_TOKENS // (records[index].start + limits[index]))
        if not batches or len(batches[-1]) >= room or limits[batches[-1][0]] != limits[index]:
            batches.append([])
        batches[-1].append(index)
    return batches


@torch.inference_mode()
def _continue(model: Any, prompts: list[list[int]], limit: int) -> list[list[int]]:
    width, pad = max(map(len, prompts)), model.generation_config.pad_token_id
    ids = [[pad] * (width - len(prompt)) + prompt for prompt in prompts]
    mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    written = model.generate(
        input_ids=torch.tensor(ids, device=model.device),
        attention_mask=torch.tensor(mask, device=model.device),
        max_new_tokens=limit,
    )
    return written[:, width:].tolist()
