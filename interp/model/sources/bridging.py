"""Building a TransformerLens bridge around a model that is ours to change."""

from typing import Any

import torch
from transformers.utils import logging

from interp.model.sources.hub import reading


def bridged(name: str, model: Any) -> Any:
    """A bridge without a tokenizer: it would change the one it is given, and add a BOS."""
    verbosity = logging.get_verbosity()
    from transformer_lens.model_bridge.sources import build_bridge_from_module

    logging.set_verbosity(verbosity)  # The import silences transformers for the whole program.
    model.eval().set_attn_implementation("eager")
    _show_float_type(model)
    with reading(name):
        return build_bridge_from_module(
            model, type(model).__name__, hf_config=model.config, model_name=name
        )


def casts_to_integers(model: Any) -> bool:
    """A bridge casts the embedding's output to the type of the embedding's first parameter."""
    return not next(model.get_input_embeddings().parameters()).is_floating_point()


def _show_float_type(model: Any) -> None:
    """Where the bridge would take the type of activations from quantised weights."""

    def zeros(size: int, like: torch.Tensor) -> torch.nn.Parameter:
        values = torch.zeros(size, dtype=model.dtype, device=like.device)
        return torch.nn.Parameter(values, requires_grad=False)

    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    if casts_to_integers(model):
        first = zeros(0, next(embedding.parameters()))
        embedding._parameters = {"float_type": first, **embedding._parameters}
    # The bridge gives the unembedding a bias of zeros, in its weight's type.
    if (
        isinstance(head, torch.nn.Linear)
        and head.bias is None
        and not head.weight.is_floating_point()
    ):
        head.bias = zeros(head.out_features, head.weight)
