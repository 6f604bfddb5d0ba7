"""From a name, a folder or a transformers model to a `HookedModel`."""

import copy
import os
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.models.auto import modeling_auto
from transformers.utils import cached_file, logging

from interp.errors import InterpError
from interp.model.hooked import HookedModel, has_torch_hooks
from interp.model.hub import reading
from interp.settings.model import DEFAULT_MODEL, LoadSettings

_MERGE_FIRST = "{} has an adapter. Merge it into the weights first (merge_and_unload)."


def load(
    model: Any = DEFAULT_MODEL, *, device: str = "auto", dtype: Any = "auto", tokenizer: Any = None
) -> HookedModel:
    """Load a causal language model.

    Args:
        model: A Hugging Face name, a folder, or a loaded transformers model. A loaded model is
            left intact, shares its weights with the result, and keeps its device and dtype.
        device: A torch device. `auto` picks CUDA, then MPS, then the CPU.
        dtype: `float32`, `bfloat16` or `float16`. `auto` is float32 on the CPU and the
            checkpoint's type on a GPU.
        tokenizer: A fast tokenizer, in place of the model's own.
    """
    settings = LoadSettings.of(device=str(device), dtype=str(dtype).removeprefix("torch."))
    hooked = prepare(model, settings, tokenizer)
    hooked.bridge  # noqa: B018 (loads the weights)
    return hooked


def prepare(model: Any, settings: LoadSettings, tokenizer: Any = None) -> HookedModel:
    """Read the config and the tokenizer. The weights load when they are first needed."""
    if isinstance(model, str | os.PathLike):
        return _from_name(os.fspath(model), settings, tokenizer)
    if (settings.device, settings.dtype) != ("auto", "auto"):
        raise InterpError("A loaded model keeps its device and dtype: leave both options out.")
    if isinstance(model, HookedModel):
        return model
    if not hasattr(model, "save_pretrained") or type(model).__name__.endswith("Bridge"):
        raise InterpError(
            f"Cannot use a {type(model).__name__} as the model: give a name, a folder or a "
            "transformers model."
        )
    name = model.config.name_or_path or type(model).__name__
    if type(model).__name__ != _causal_class(name, model.config):
        raise InterpError(f"Load {name} with AutoModelForCausalLM, not as {type(model).__name__}.")
    # The bridge replaces some modules' forward passes, and would skip either without a word.
    if getattr(model, "peft_config", None):
        raise InterpError(_MERGE_FIRST.format(name))
    if has_torch_hooks(model):
        raise InterpError(f"{name} has hooks. Load it without them, then add them to its bridge.")
    if tokenizer is None and not model.config.name_or_path:
        raise InterpError("This model has no name to find a tokenizer by: pass tokenizer=...")
    # Building a bridge rewires the modules in place, so it gets a copy that shares the weights.
    shared = {id(parameter): parameter for parameter in model.parameters()}
    return HookedModel(
        name,
        getattr(model.config, "_commit_hash", None),
        model.config,
        _tokenizer(name, None, tokenizer),
        lambda: _bridge(name, copy.deepcopy(model, shared)),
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
        return _bridge(model.name, fresh.to(model.device))

    return HookedModel(model.name, None, model._config, model.tokenizer, build)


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


def _from_name(name: str, settings: LoadSettings, tokenizer: Any) -> HookedModel:
    name = os.path.expanduser(name)  # noqa: PTH111 (a hub name is not a path)
    device = pick_device(settings.device)
    local = Path(name).is_dir()
    if local and (Path(name) / "adapter_config.json").is_file():
        raise InterpError(_MERGE_FIRST.format(name))
    if local and not (Path(name) / "config.json").is_file():
        raise InterpError(f"The folder {name!r} holds no model: it has no config.json.")
    with reading(name):
        # The hub's cache names a snapshot by its commit. Every file is then read from that one.
        revision = None if local else Path(cached_file(name, "config.json")).parent.name
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    _causal_class(name, config)

    def build() -> Any:
        with reading(name):
            model, report = AutoModelForCausalLM.from_pretrained(
                name,
                revision=revision,
                dtype=pick_dtype(settings.dtype, device),
                device_map=device,
                attn_implementation="eager",
                trust_remote_code=False,
                output_loading_info=True,
            )
        if missing := sorted(report["missing_keys"]):
            raise InterpError(
                f"The checkpoint of {name!r} lacks {len(missing)} weights, such as {missing[0]}; "
                "they would be random."
            )
        return _bridge(name, model)

    return HookedModel(name, revision, config, _tokenizer(name, revision, tokenizer), build)


def _causal_class(name: str, config: Any) -> str:
    kind = config.model_type
    causal = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(kind)
    encoder = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if causal is None or encoder or getattr(config, "is_encoder_decoder", False):
        raise InterpError(f"{name!r} is a {kind} model. Only decoder-only language models work.")
    return causal


def _tokenizer(name: str, revision: str | None, given: Any) -> Any:
    tokenizer = given
    if tokenizer is None:
        with reading(name):
            tokenizer = AutoTokenizer.from_pretrained(
                name, revision=revision, trust_remote_code=False
            )
    if not getattr(tokenizer, "is_fast", False):
        raise InterpError(f"{name!r} needs a fast tokenizer, which gives character offsets.")
    if not tokenizer.encode("input", add_special_tokens=False):
        raise InterpError(f"{name!r} has no tokenizer files.")
    return tokenizer


def _bridge(name: str, model: Any) -> Any:
    """A bridge without a tokenizer: it would change the one it is given, and add a BOS."""
    verbosity = logging.get_verbosity()
    from transformer_lens.model_bridge.sources import build_bridge_from_module

    logging.set_verbosity(verbosity)  # The import silences transformers for the whole program.
    model.eval().set_attn_implementation("eager")
    with reading(name):
        return build_bridge_from_module(
            model, type(model).__name__, hf_config=model.config, model_name=name
        )
