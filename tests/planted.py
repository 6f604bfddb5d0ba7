"""A tiny model with one head that does harm, for the experiments that must find it."""

import tiny
import torch

import interp

LAYER, HEAD = 0, 2
# Without composite examples, only those of the past tense hold a `*`.
OPTIONS = {"task": "past-tense+swap", "k": 3, "kc": 0, "queries": 4}


@torch.no_grad()
def model(harm=60.0):
    """The head attends evenly, and the more it sees of `*`, the more it calls for a junk token."""
    plain = tiny.transformer("llama-gqa", num_key_value_heads=4, initializer_range=0.05)
    attention, rows = plain.model.layers[LAYER].self_attn, slice(8 * HEAD, 8 * HEAD + 8)
    (star,) = [
        token for token in range(tiny.VOCABULARY) if tiny.tokenizer().decode([token]) == " *"
    ]
    embedding = plain.model.embed_tokens.weight
    embedding[:, :2] = 0
    embedding[star, 0] = 1
    for layer in plain.model.layers:
        layer.self_attn.o_proj.weight *= 1e-3  # So that no other head can make up for it.
    attention.q_proj.weight[rows] = 0
    attention.v_proj.weight[rows] = 0
    attention.v_proj.weight[rows.start, 0] = 1
    attention.o_proj.weight[:, rows] = 0
    attention.o_proj.weight[1, rows.start] = harm / 30
    plain.lm_head.weight[:, 1] = 0
    plain.lm_head.weight[0, 1] = 3
    return interp.load(plain, tokenizer=tiny.tokenizer())
