"""Merging LoRA adapters into the weights. TransformerLens would skip some unmerged ones."""

import copy
from typing import Any

from interp.errors import InterpError
from interp.model.sources.hub import reading
from interp.model.sources.origins import Origin


def require_peft() -> Any:
    try:
        import peft
    except ImportError:
        raise InterpError("An adapter needs peft: pip install 'interp-compose[tune]'.") from None
    return peft


def with_adapter(model: Any, origin: Origin) -> Any:
    """`model` with the adapter merged in, in place."""
    peft, name = require_peft(), origin.name
    with reading(name):
        config = peft.PeftConfig.from_pretrained(name, revision=origin.revision)
        # The adapter's own weights overwrite these, so a costly or destructive start is skipped.
        if config.init_lora_weights not in (True, False, "gaussian", "eva", "orthogonal"):
            raise InterpError(
                f"The adapter {name!r} began from {config.init_lora_weights}, which changes the "
                "base's weights. Convert it to a plain LoRA, or merge it, with peft."
            )
        wrapped = peft.PeftModel(model, config)
        try:
            report = wrapped.load_adapter(
                name, "default", revision=origin.revision, torch_device="cpu"
            )
        except RuntimeError as error:
            if "size mismatch" not in str(error):
                raise
            raise InterpError(
                f"The adapter {name!r} does not fit its base model's shapes."
            ) from None
    odd = [*report.missing_keys, *report.unexpected_keys]
    if odd:
        raise InterpError(
            f"The adapter {name!r} does not fit its base model: {len(odd)} weights, such as "
            f"{odd[0]}, are missing or have no place."
        )
    return _merge(wrapped, name)


def has_adapter(model: Any) -> bool:
    return any(hasattr(module, "base_layer") for module in model.modules())


def own_copy(model: Any, name: str) -> Any:
    """A copy that shares every weight which merging an adapter leaves as it is."""
    shared = {
        id(weight): weight for key, weight in model.named_parameters() if ".base_layer." not in key
    }
    twin = copy.deepcopy(model, shared)
    return _merge(twin, name) if hasattr(twin, "merge_and_unload") else twin


def _merge(model: Any, name: str) -> Any:
    try:
        return model.merge_and_unload(safe_merge=True)
    except (NotImplementedError, ValueError) as error:
        raise InterpError(f"Cannot merge the adapter of {name}: {error}") from None
