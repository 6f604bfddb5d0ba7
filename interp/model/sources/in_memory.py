"""A model that the user has loaded: with transformers, with peft, or as a bridge."""

from dataclasses import dataclass
from typing import Any

from interp.errors import InterpError
from interp.model.engine.bridge import Bridge
from interp.model.engine.users_hooks import has_torch_hooks
from interp.model.sources.adapters import has_adapter, own_copy
from interp.model.sources.bridging import bridged, casts_to_integers
from interp.model.sources.origins import Origin


@dataclass(frozen=True, eq=False)
class LoadedModel:
    given: Any
    transformer: Any
    """The transformers model inside it."""
    is_bridge: bool = False
    is_peft: bool = False

    @classmethod
    def of(cls, given: Any) -> "LoadedModel":
        # By name, since importing TransformerLens takes seconds.
        if any(kind.__name__ == "TransformerBridge" for kind in type(given).__mro__):
            loaded = cls(given, given.original_model, is_bridge=True)
        elif hasattr(given, "get_base_model"):
            loaded = cls(given, given.get_base_model(), is_peft=True)
        else:
            loaded = cls(given, given)
        members = ("save_pretrained", "config", "parameters")
        if not all(hasattr(loaded.transformer, member) for member in members):
            raise InterpError(
                f"Cannot use a {type(given).__name__} as the model: give a name, a folder, a "
                "transformers model or a TransformerBridge."
            )
        return loaded

    @property
    def origin(self) -> Origin:
        config = self.transformer.config
        name = config.name_or_path or type(self.transformer).__name__
        return Origin(name, getattr(config, "_commit_hash", None))

    def check(self) -> None:
        """Refuse what the engine would run differently than the user's own code does."""
        model, name = self.transformer, self.origin.name
        # The bridge replaces some modules' forward passes, and would skip either without a word.
        if has_adapter(model) != self.is_peft:
            raise InterpError(f"{name} has an adapter that cannot be merged here. Merge it first.")
        if not self.is_bridge and has_torch_hooks(model):
            raise InterpError(
                f"{name} has hooks. Load it without them, then add them to its bridge."
            )
        if self.is_bridge and model.config._attn_implementation != "eager":
            raise InterpError("Build the bridge from a model with attn_implementation='eager'.")
        if self.is_bridge and casts_to_integers(model):
            raise InterpError("This bridge rounds its quantised embeddings. Give the model itself.")

    def bridge(self) -> Bridge:
        if self.is_bridge:
            return self.given
        # Building a bridge rewires the modules in place, so it gets a copy.
        return bridged(self.origin.name, own_copy(self.given, self.origin.name))
