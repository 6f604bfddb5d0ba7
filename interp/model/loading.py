"""From whatever names or holds a model to a `HookedModel`."""

import copy
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.models.auto import modeling_auto

from interp.errors import InterpError
from interp.model.engine.backend import Backend
from interp.model.engine.bridge import Bridge
from interp.model.engine.memory import NO_ROOM_FOR_WEIGHTS, explained
from interp.model.hooked import HookedModel
from interp.model.info import ModelInfo
from interp.model.sources.adapters import require_peft, with_adapter
from interp.model.sources.bridging import bridged
from interp.model.sources.checkpoints import read_weights
from interp.model.sources.devices import pick_device, pick_dtype
from interp.model.sources.hub import reading
from interp.model.sources.in_memory import LoadedModel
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
        options: Where the weights go (`device`, `dtype`, `device_map`), which they are
            (`revision`, `trust_remote_code`), and what surrounds a prompt (`chat_template`, `bos`).

    Returns:
        The model with its weights loaded, for its own methods and for any experiment.
    """
    for name in options.keys() & {"device", "dtype"}:
        options[name] = str(options[name]).removeprefix("torch.")
    hooked = prepare(model, LoadSettings.of(**options), tokenizer)
    hooked.backend.load()
    return hooked


def prepare(model: Any, settings: LoadSettings, tokenizer: Any = None) -> HookedModel:
    """Read the config and the tokenizer. Weights on disk load when they are first needed."""
    if isinstance(model, str | os.PathLike):
        return _from_files(locate(os.fspath(model), settings.revision), settings, tokenizer)
    defaults = LoadSettings.of()
    idle = [name for name in _FOR_FILES if getattr(settings, name) != getattr(defaults, name)]
    if idle:
        raise InterpError(f"A loaded model stays as it is: leave out {' and '.join(idle)}.")
    if not isinstance(model, HookedModel):
        return _from_memory(model, settings, tokenizer)
    if tokenizer is not None:
        raise InterpError("A model from interp.load keeps its tokenizer: leave tokenizer out.")
    framing = settings.model_dump(include=set(Frame.OPTIONS), exclude_unset=True)
    if not framing:
        return model
    frame = Frame.of(model.tokenizer, **model.info.frame.options | framing)
    return HookedModel(replace(model.info, frame=frame), model.backend)


def untrained(model: HookedModel, seed: int) -> Backend:
    """The same architecture, with the random weights that training starts from."""

    def build() -> Any:
        # Drawn on the CPU, so that a seed gives the same weights whatever the device.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            fresh = AutoModelForCausalLM.from_config(
                copy.deepcopy(model.info.config), dtype=model.dtype
            )
        with explained(NO_ROOM_FOR_WEIGHTS):
            return bridged(model.name, fresh.to(model.device))

    return Backend(model.info.architecture, build)


def _hooked(info: ModelInfo, build: Callable[[], Bridge]) -> HookedModel:
    return HookedModel(info, Backend(info.architecture, build))


def _from_files(origin: Origin, settings: LoadSettings, tokenizer: Any) -> HookedModel:
    device, name = pick_device(settings.device), origin.weights.name
    source = {"revision": origin.weights.revision, "trust_remote_code": settings.trust_remote_code}
    if origin.base:
        require_peft()
    with reading(name):
        config = AutoConfig.from_pretrained(name, **source)
    has_own_code = "AutoModelForCausalLM" in getattr(config, "auto_map", ())
    if not (has_own_code and settings.trust_remote_code):
        _causal_class(name, config)

    def build() -> Bridge:
        with explained(NO_ROOM_FOR_WEIGHTS):
            model = read_weights(
                name,
                dtype=pick_dtype(settings.dtype, device),
                device_map=settings.device_map or device,
                attn_implementation="eager",
                **source,
            )
        _refuse_offloaded(name, model)
        return bridged(origin.name, with_adapter(model, origin) if origin.base else model)

    adapter_has_tokenizer = origin.base and origin.has("tokenizer_config.json")
    tokenizer_origin = origin if adapter_has_tokenizer else origin.weights
    tokenizer = _tokenizer(tokenizer_origin, tokenizer, settings.trust_remote_code)
    return _hooked(ModelInfo(origin, config, tokenizer, _frame(tokenizer, settings)), build)


def _from_memory(given: Any, settings: LoadSettings, tokenizer: Any) -> HookedModel:
    loaded = LoadedModel.of(given)
    model, name = loaded.transformer, loaded.origin.name
    has_own_code = type(model).__module__.startswith("transformers_modules.")
    if not has_own_code and type(model).__name__ != _causal_class(name, model.config):
        raise InterpError(f"Load {name} with AutoModelForCausalLM, not as {type(model).__name__}.")
    loaded.check()
    _refuse_offloaded(name, model)
    if tokenizer is None and not model.config.name_or_path:
        # A bridge's own tokenizer is the last resort: the bridge may have made it add a BOS.
        tokenizer = given.tokenizer if loaded.is_bridge else None
        if tokenizer is None:
            raise InterpError("This model has no name to find a tokenizer by: pass tokenizer=...")
    tokenizer = _tokenizer(loaded.origin, tokenizer)
    origin = (
        Origin(f"{name} with an adapter", base=loaded.origin) if loaded.is_peft else loaded.origin
    )
    info = ModelInfo(origin, model.config, tokenizer, _frame(tokenizer, settings))
    hooked = _hooked(info, loaded.bridge)
    if loaded.is_bridge:
        hooked.backend.load()  # It costs nothing, and its hooks decide the layout.
    return hooked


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
