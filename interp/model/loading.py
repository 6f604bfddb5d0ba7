"""From whatever names or holds a model to a `HookedModel`."""

import copy
import os
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.models.auto import modeling_auto

from interp.errors import InterpError
from interp.model.engine.memory import NO_ROOM_FOR_WEIGHTS, explained
from interp.model.engine.users_hooks import has_torch_hooks
from interp.model.hooked import HookedModel
from interp.model.sources.adapters import has_adapter, own_copy, require_peft, with_adapter
from interp.model.sources.bridging import bridged, casts_to_integers
from interp.model.sources.hub import reading
from interp.model.sources.origins import Origin, locate
from interp.model.text.framing import Frame
from interp.settings.base import takes
from interp.settings.model import DEFAULT_MODEL, LoadSettings

_FOR_FILES = ("revision", "device", "dtype", "device_map", "trust_remote_code")


@takes(LoadSettings)
def load(model: Any = DEFAULT_MODEL, *, tokenizer: Any = None, **options: Any) -> HookedModel:
    """Load a causal language model.

    Args:
        model: A Hugging Face name, a model's folder or a LoRA adapter's. Or a loaded transformers
            or peft model, which is left intact and shares its weights with the result. Or a
            TransformerBridge, which is used as it is, with its hooks.
        tokenizer: A fast tokenizer, in place of the model's own.
    """
    for name in options.keys() & {"device", "dtype"}:
        options[name] = str(options[name]).removeprefix("torch.")
    return prepare(model, LoadSettings.of(**options), tokenizer)._loaded()


def prepare(model: Any, settings: LoadSettings, tokenizer: Any = None) -> HookedModel:
    """Read the config and the tokenizer. Weights on disk load when they are first needed."""
    if isinstance(model, str | os.PathLike):
        return _from_files(locate(os.fspath(model), settings.revision), settings, tokenizer)
    defaults = LoadSettings.of()
    if idle := [name for name in _FOR_FILES if getattr(settings, name) != getattr(defaults, name)]:
        raise InterpError(f"A loaded model stays as it is: leave out {' and '.join(idle)}.")
    if not isinstance(model, HookedModel):
        return _from_memory(model, settings, tokenizer)
    if tokenizer is not None:
        raise InterpError("A model from interp.load keeps its tokenizer: leave tokenizer out.")
    given = {
        name: getattr(settings, name) for name in settings.model_fields_set & set(Frame.OPTIONS)
    }
    return (
        model._reframed(Frame.of(model.tokenizer, **model._frame.options | given))
        if given
        else model
    )


def untrained(model: HookedModel, seed: int) -> HookedModel:
    """The same architecture and tokenizer, with the random weights that training starts from."""

    def build() -> Any:
        # Drawn on the CPU, so that a seed gives the same weights whatever the device.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            fresh = AutoModelForCausalLM.from_config(
                copy.deepcopy(model._config), dtype=model.dtype
            )
        with explained(NO_ROOM_FOR_WEIGHTS):
            return bridged(model.name, fresh.to(model.device))

    return HookedModel(Origin(model.name), model._config, model.tokenizer, model._frame, build)


def pick_device(choice: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if choice == "auto":
        return torch.device(next((kind for kind, there in available.items() if there), "cpu"))
    try:
        device = torch.device(choice)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError):
        raise InterpError(f"The device {choice!r} is not available here.") from None
    return device


def pick_dtype(choice: str, device: torch.device) -> torch.dtype | str:
    """The dtype to ask transformers for, whose `auto` is the checkpoint's."""
    if choice != "auto":
        return getattr(torch, choice)
    return torch.float32 if device.type == "cpu" else "auto"


def _from_files(origin: Origin, settings: LoadSettings, tokenizer: Any) -> HookedModel:
    device, name = pick_device(settings.device), origin.weights.name
    source = {"revision": origin.weights.revision, "trust_remote_code": settings.trust_remote_code}
    if origin.base:
        require_peft()
    with reading(name):
        config = AutoConfig.from_pretrained(name, **source)
    if not (
        settings.trust_remote_code and "AutoModelForCausalLM" in getattr(config, "auto_map", ())
    ):
        _causal_class(name, config)

    def build() -> Any:
        with reading(name), explained(NO_ROOM_FOR_WEIGHTS):
            model, report = AutoModelForCausalLM.from_pretrained(
                name,
                dtype=pick_dtype(settings.dtype, device),
                device_map=settings.device_map or device,
                attn_implementation="eager",
                output_loading_info=True,
                **source,
            )
        if missing := sorted(report["missing_keys"]):
            raise InterpError(
                f"The checkpoint of {name!r} lacks {len(missing)} weights, such as {missing[0]}; "
                "they would be random."
            )
        _refuse_offloaded(name, model)
        return bridged(origin.name, with_adapter(model, origin) if origin.base else model)

    own = origin if origin.base and origin.has("tokenizer_config.json") else origin.weights
    tokenizer = _tokenizer(own, tokenizer, settings.trust_remote_code)
    return HookedModel(origin, config, tokenizer, _frame(tokenizer, settings), build)


def _from_memory(given: Any, settings: LoadSettings, tokenizer: Any) -> HookedModel:
    is_bridge = any(each.__name__ == "TransformerBridge" for each in type(given).__mro__)
    is_peft = not is_bridge and hasattr(given, "get_base_model")
    model = given.original_model if is_bridge else given.get_base_model() if is_peft else given
    if not all(hasattr(model, name) for name in ("save_pretrained", "config", "parameters")):
        raise InterpError(
            f"Cannot use a {type(given).__name__} as the model: give a name, a folder, a "
            "transformers model or a TransformerBridge."
        )
    path = model.config.name_or_path
    origin = Origin(path or type(model).__name__, getattr(model.config, "_commit_hash", None))
    name, remote = origin.name, type(model).__module__.startswith("transformers_modules.")
    if not remote and type(model).__name__ != _causal_class(name, model.config):
        raise InterpError(f"Load {name} with AutoModelForCausalLM, not as {type(model).__name__}.")
    # The bridge replaces some modules' forward passes, and would skip either without a word.
    if has_adapter(model) != is_peft:
        raise InterpError(f"{name} has an adapter that cannot be merged here. Merge it first.")
    if not is_bridge and has_torch_hooks(model):
        raise InterpError(f"{name} has hooks. Load it without them, then add them to its bridge.")
    if is_bridge and model.config._attn_implementation != "eager":
        raise InterpError("Build the bridge from a model with attn_implementation='eager'.")
    if is_bridge and casts_to_integers(model):
        raise InterpError("This bridge rounds its quantised embeddings. Give the model itself.")
    _refuse_offloaded(name, model)
    # A bridge's own tokenizer is the last resort: the bridge may have made it add a BOS.
    if tokenizer is None and not path:
        tokenizer = given.tokenizer if is_bridge else None
        if tokenizer is None:
            raise InterpError("This model has no name to find a tokenizer by: pass tokenizer=...")
    tokenizer = _tokenizer(origin, tokenizer)
    if is_peft:
        origin = Origin(f"{name} with an adapter", base=origin)

    def build() -> Any:
        # Building a bridge rewires the modules in place, so it gets a copy.
        return given if is_bridge else bridged(name, own_copy(given, name))

    hooked = HookedModel(origin, model.config, tokenizer, _frame(tokenizer, settings), build)
    return hooked._loaded() if is_bridge else hooked


def _frame(tokenizer: Any, settings: LoadSettings) -> Frame:
    return Frame.of(tokenizer, settings.chat_template, settings.bos)


def _refuse_offloaded(name: str, model: Any) -> None:
    if any(parameter.is_meta for parameter in model.parameters()):
        raise InterpError(
            f"Some weights of {name} are offloaded, and the engine needs them all on their "
            "devices. Use a smaller dtype (bfloat16), more GPUs, or device cpu."
        )


def _causal_class(name: str, config: Any) -> str:
    kind = config.model_type
    causal = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(kind)
    encoder = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if causal is None or encoder or getattr(config, "is_encoder_decoder", False):
        raise InterpError(f"{name!r} is a {kind} model. Only decoder-only language models work.")
    return causal


def _tokenizer(origin: Origin, given: Any, trust_remote_code: bool = False) -> Any:
    tokenizer, name = given, origin.name
    if tokenizer is None:
        with reading(name):
            tokenizer = AutoTokenizer.from_pretrained(
                name, revision=origin.revision, trust_remote_code=trust_remote_code
            )
    if not getattr(tokenizer, "is_fast", False):
        raise InterpError(f"{name!r} needs a fast tokenizer, which gives character offsets.")
    if not tokenizer.encode("input", add_special_tokens=False):
        raise InterpError(f"{name!r} has no tokenizer files.")
    return tokenizer
