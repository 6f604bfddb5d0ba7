"""What differs between architectures: where the tree layout is exact, and each layer's window."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from interp.errors import InterpError
from interp.settings.layers import LayerChoice, layer_text

# The model types whose tree layout is tested against plain transformers, and which of their
# layers obey `config.sliding_window`. A 4D mask bypasses the model's own window, so ours holds it.
WINDOWED_LAYERS: dict[str, Literal["none", "all", "by_type"]] = {
    "falcon": "none",
    "gemma": "none",
    "gemma2": "by_type",
    "gemma3_text": "by_type",
    "gpt2": "none",
    "gpt_neox": "none",
    "gpt_oss": "by_type",
    "gptj": "none",
    "granite": "none",
    "llama": "none",
    "ministral3": "all",
    "mistral": "all",
    "mixtral": "all",
    "olmo": "none",
    "olmo2": "none",
    "olmo3": "by_type",
    "olmoe": "none",
    "opt": "none",
    "phi": "none",
    "phi3": "all",
    "qwen2": "by_type",
    "qwen2_moe": "by_type",
    "qwen3": "by_type",
    "qwen3_moe": "all",
    "smollm3": "by_type",
    "stablelm": "none",
    "starcoder2": "all",
}

# The types whose own attention module computes the same when it bypasses the bridge's.
FUSED = {
    *("granite", "llama", "ministral3", "mistral", "mixtral", "olmo", "olmo2", "olmo3", "olmoe"),
    *("phi", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "smollm3", "stablelm", "starcoder2"),
}

_FIXED_ROPE = {"default", "linear", "llama3", "yarn"}

# What a hybrid's config calls a layer that mixes tokens in some other way than by attention.
_NOT_ATTENTION = {"conv", "linear_attention", "mamba", "mlp", "moe", "recurrent"}


@dataclass(frozen=True)
class Architecture:
    """What the engine needs to know of a model, all of it from the config."""

    n_layers: int
    n_heads: int
    vocabulary: int
    max_tokens: int | None
    attention_layers: tuple[int, ...]
    """All layers, unless the model is a hybrid."""
    windows: tuple[int | None, ...]
    """How many positions each layer sees, its own included. None for all."""
    why_never_tree: str | None
    rope_switch: int | None
    """The length past which LongRoPE changes the frequencies of every token in a pass."""
    fuses_attention: bool

    @classmethod
    def of(cls, config: Any) -> "Architecture":
        config = config.get_text_config()
        if not getattr(config, "num_attention_heads", None) or not _attention_layers(config):
            raise InterpError(
                f"A {config.model_type} model has no attention layers. Only transformers, and "
                "hybrids with some attention, work."
            )
        return cls(
            n_layers=config.num_hidden_layers,
            n_heads=config.num_attention_heads,
            vocabulary=config.vocab_size,
            max_tokens=getattr(config, "max_position_embeddings", None),
            attention_layers=_attention_layers(config),
            windows=_windows(config),
            why_never_tree=_why_never_tree(config),
            rope_switch=_rope_switch(config),
            fuses_attention=config.model_type in FUSED,
        )

    def why_not_tree(self, length: int = 0) -> str | None:
        """Why the tree layout might be wrong on sequences of up to `length` tokens, if it might."""
        if self.rope_switch is not None and length > self.rope_switch:
            return f"LongRoPE changes its frequencies past {self.rope_switch} tokens"
        return self.why_never_tree

    def with_attention(self, layers: Sequence[int], choice: LayerChoice) -> list[int]:
        """For what needs attention: `all` means the layers that have it, and others are refused."""
        lacking = [layer for layer in layers if layer not in self.attention_layers]
        kept = [layer for layer in layers if layer in self.attention_layers]
        if lacking and (layer_text(choice) != "all" or not kept):
            raise InterpError(
                f"Layer {lacking[0]} of this model has no attention. These have: "
                f"{', '.join(map(str, self.attention_layers))}."
            )
        return kept


def _attention_layers(config: Any) -> tuple[int, ...]:
    layers = range(config.num_hidden_layers)
    kinds = getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None)
    if not kinds:
        return tuple(layers)
    return tuple(layer for layer in layers if kinds[layer] not in _NOT_ATTENTION)


def _rope_switch(config: Any) -> int | None:
    switches = [
        rope["original_max_position_embeddings"]
        for rope in _ropes(config)
        if rope.get("rope_type") == "longrope"
    ]
    return min(switches, default=None)


def _windows(config: Any) -> tuple[int | None, ...]:
    match WINDOWED_LAYERS.get(config.model_type):
        case "all":
            return (config.sliding_window,) * config.num_hidden_layers
        case "by_type":
            return tuple(
                config.sliding_window if kind == "sliding_attention" else None
                for kind in config.layer_types
            )
    return (None,) * config.num_hidden_layers


def _why_never_tree(config: Any) -> str | None:
    if config.model_type == "bloom" or getattr(config, "alibi", False):
        return "ALiBi ignores the positions that it is given"
    if len(_attention_layers(config)) < config.num_hidden_layers:
        return "its layers without attention take no mask"
    if config.model_type not in WINDOWED_LAYERS:
        return f"it is untested on {config.model_type} models"
    if getattr(config, "use_bidirectional_attention", False):
        return "this model's attention looks ahead"
    for rope in _ropes(config):
        kind = rope.get("rope_type", "default")
        if kind not in _FIXED_ROPE and kind != "longrope":
            return f"{kind} RoPE changes with the length of the prompt"
    return None


def _ropes(config: Any) -> list[dict[str, Any]]:
    """A config has one set of RoPE parameters, or one for each type of layer."""
    parameters = getattr(config, "rope_parameters", None) or {}
    by_layer_type = [value for value in parameters.values() if isinstance(value, dict)]
    return by_layer_type or [parameters]
