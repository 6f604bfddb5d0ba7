"""The options that decide which model runs, and how."""

from typing import Literal

from pydantic import Field

from interp.settings.base import Settings

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"

Site = Literal["attn_out", "z", "mlp_out", "resid_post"]
Position = Literal["last", "mean"]
LayoutChoice = Literal["auto", "tree", "plain"]


class LoadSettings(Settings):
    """Where the weights go."""

    device: str = Field(
        "auto", description="A torch device. auto picks CUDA, then MPS, then the CPU."
    )
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        "auto", description="auto is float32 on the CPU and the checkpoint's type on a GPU."
    )


class ModelChoice(Settings):
    model: str = Field(DEFAULT_MODEL, description="A Hugging Face model name, or a folder.")


class EngineSettings(LoadSettings):
    """How prompts are run."""

    layout: LayoutChoice = Field(
        "auto",
        description="tree runs the context once; plain runs each prompt in full; "
        "auto is tree wherever that is exact.",
    )


class CaptureSettings(Settings):
    """The arguments of `HookedModel.capture`."""

    sites: list[Site] = Field(min_length=1)
    position: Position
