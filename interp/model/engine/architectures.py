"""What differs between architectures: where the tree layout is exact, and each layer's window."""

from dataclasses import dataclass
from typing import Any, Literal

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
    "llama": "none",
    "mistral": "all",
    "mixtral": "all",
    "opt": "none",
    "phi3": "all",
    "qwen2": "by_type",
    "qwen3": "by_type",
}

# The types whose own attention module computes the same when it bypasses the bridge's.
_FUSED = {"llama", "mistral", "mixtral", "qwen2", "qwen3"}

_FIXED_ROPE = {"default", "linear", "llama3", "yarn"}


@dataclass(frozen=True)
class Architecture:
    """What the engine needs to know of a model, all of it from the config."""

    n_layers: int
    n_heads: int
    max_tokens: int | None
    windows: tuple[int | None, ...]
    """How many positions each layer sees, its own included. None for all."""
    why_not_tree: str | None
    fuses_attention: bool

    @classmethod
    def of(cls, config: Any) -> "Architecture":
        config = config.get_text_config()
        return cls(
            n_layers=config.num_hidden_layers,
            n_heads=config.num_attention_heads,
            max_tokens=getattr(config, "max_position_embeddings", None),
            windows=_windows(config),
            why_not_tree=_why_not_tree(config),
            fuses_attention=config.model_type in _FUSED,
        )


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


def _why_not_tree(config: Any) -> str | None:
    if config.model_type == "bloom" or getattr(config, "alibi", False):
        return "ALiBi ignores the positions that it is given"
    if config.model_type not in WINDOWED_LAYERS:
        return f"it is untested on {config.model_type} models"
    if getattr(config, "use_bidirectional_attention", False):
        return "this model's attention looks ahead"
    for rope in _ropes(config):
        kind = rope.get("rope_type", "default")
        if kind not in _FIXED_ROPE:
            return f"{kind} RoPE changes with the length of the prompt"
    return None


def _ropes(config: Any) -> list[dict[str, Any]]:
    """A config has one set of RoPE parameters, or one for each type of layer."""
    parameters = getattr(config, "rope_parameters", None) or {}
    by_layer_type = [value for value in parameters.values() if isinstance(value, dict)]
    return by_layer_type or [parameters]
