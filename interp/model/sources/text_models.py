"""Which models are decoder-only language models, or hold one beside a vision tower."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.models.auto import modeling_auto

from interp.errors import InterpError

# transformers has no causal class for these, so we take the text model out of the whole.
_WITH_VISION = {"mistral3": "Mistral3ForConditionalGeneration"}


def model_class(name: str, config: Any) -> str:
    """The name of the class that such a model is loaded as. Other kinds of model are refused."""
    kind = config.model_type
    if kind in _WITH_VISION:
        return _WITH_VISION[kind]
    causal = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(kind)
    encoder = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if causal is None or encoder or getattr(config, "is_encoder_decoder", False):
        raise InterpError(f"{name!r} is a {kind} model. Only decoder-only language models work.")
    return causal


def auto_class(config: Any) -> Any:
    if config.model_type in _WITH_VISION:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def text_model(model: Any) -> Any:
    """The model itself, or a causal one made of its decoder and its unembedding."""
    if model.config.model_type not in _WITH_VISION:
        return model
    with torch.device("meta"):
        causal = AutoModelForCausalLM.from_config(model.config.get_text_config())
    causal.model, causal.lm_head = model.get_decoder(), model.get_output_embeddings()
    return causal
