"""Reading a checkpoint's weights, whole or not at all."""

from typing import Any

from transformers import AutoModelForCausalLM

from interp.errors import InterpError
from interp.model.sources.hub import reading


def read_weights(name: str, **options: Any) -> Any:
    """`from_pretrained`, which by itself would fill in what a checkpoint lacks."""
    with reading(name):
        model, report = AutoModelForCausalLM.from_pretrained(
            name, output_loading_info=True, **options
        )
    missing = sorted(report["missing_keys"])
    if missing:
        raise InterpError(
            f"The checkpoint of {name!r} lacks {len(missing)} weights, such as {missing[0]}; "
            "they would be random."
        )
    return model
