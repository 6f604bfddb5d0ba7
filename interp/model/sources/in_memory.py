"""A model that the user has loaded: with transformers, with peft, or as a bridge."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interp.errors import InterpError
from interp.model.engine.reference import Loaded
from interp.model.engine.users_hooks import has_torch_hooks
from interp.model.sources.adapters import has_adapter
from interp.model.sources.bridging import bridged, casts_to_integers
from interp.model.sources.origins import Origin, locate
from interp.model.text.tokens import Tokens


@dataclass(frozen=True, eq=False)
class LoadedModel:
    given: Any
    transformer: Any
    """The transformers model inside it."""
    is_bridge: bool = False
    is_peft: bool = False

    @classmethod
    def of(cls, given: Any) -> "LoadedModel":
        given = getattr(given, "_orig_mod", given)  # What torch.compile has wrapped.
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
    def name(self) -> str:
        return self.transformer.config.name_or_path or type(self.transformer).__name__

    def origin(self, revision: str | None) -> Origin:
        """transformers keeps no note of the commit, so only the user or a path can tell it."""
        path = Path(self.name)
        if path.parent.name == "snapshots" and not revision:  # A folder of the hub's cache.
            return Origin(self.name, path.name)
        if self.is_peft:
            revision = revision or self.given.active_peft_config.revision
        if revision:
            return locate(self.name, revision)
        return Origin(self.name, in_memory=True)

    def check(self) -> None:
        """Refuse what the engine would run differently than the user's own code does."""
        model, name = self.transformer, self.name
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

    def bridge(self, prompts: Sequence[Tokens]) -> Loaded:
        if self.is_bridge:
            return Loaded(self.given, references=None)
        # Building a bridge rewires the modules in place, so it gets a copy.
        return bridged(self.name, _uncompiled(_copy(self.given)), prompts)


def _copy(model: Any) -> Any:
    """It shares every weight but those that merging an adapter would change."""
    weights = list(model.named_parameters(remove_duplicate=False))
    adapted = {id(weight) for key, weight in weights if ".base_layer." in key}
    shared = {id(weight): weight for _, weight in weights if id(weight) not in adapted}
    return copy.deepcopy(model, shared)


def _uncompiled(model: Any) -> Any:
    """Compiled code would not run our hooks, and in a copy it still runs the original."""
    for module in list(model.modules()):
        for name, child in module.named_children():
            setattr(module, name, getattr(child, "_orig_mod", child))
    for module in model.modules():
        if hasattr(vars(module).get("forward"), "_torchdynamo_orig_callable"):
            del module.forward
    return model
