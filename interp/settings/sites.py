"""Naming a site: one of ours, or a TransformerLens hook."""

import re
from collections.abc import Sequence

from interp.errors import InterpError, unknown
from interp.settings.layers import LayerChoice, layer_text, pick_layers

OWN_SITES = ("attn_out", "z", "mlp_out", "resid_post")

_IN_BLOCK = re.compile(r"blocks\.(\d+)\.(.+)")
_BEFORE = re.compile(r"hook_(pos_)?embed$|(pos_)?embed(_ln)?\.|rotary_emb\w*\.")
_AFTER = re.compile(r"hook_unembed$|(ln_final|unembed)\.")


def site_name(site: str) -> str:
    """This checks the spelling. Only the model knows which hooks it has."""
    if site not in OWN_SITES and "hook_" not in site:
        hint = "Or name a TransformerLens hook, such as mlp.hook_post."
        raise InterpError(f"{unknown('site', site, OWN_SITES)} {hint}")
    return site


def after_blocks(site: str) -> bool:
    return bool(_AFTER.match(site))


def outside_blocks(site: str) -> bool:
    return after_blocks(site) or bool(_BEFORE.match(site))


def check_changeable(site: str) -> None:
    if outside_blocks(site):
        raise InterpError(f"{site} is in no layer, so it cannot be changed.")
    # It is an alias of the second norm's input, so the skip connection would keep the old value.
    if site.endswith("hook_resid_mid"):
        raise InterpError(
            f"A change to {site} would reach only the MLP, and not the residual stream. Change "
            "attn_out or resid_post, or ln2.hook_in for the MLP's input."
        )


def hook_name(site: str, layer: int) -> str:
    return site if outside_blocks(site) or _IN_BLOCK.fullmatch(site) else f"blocks.{layer}.{site}"


def site_layers(sites: Sequence[str], choice: LayerChoice, n_layers: int) -> list[int]:
    """The layers to read. A hook's full name stands for one: outside the blocks, the nearest."""
    picked, each = pick_layers(choice, n_layers), []
    for site in sites:
        own = picked
        if match := _IN_BLOCK.fullmatch(site):
            own = pick_layers(match[1], n_layers)
        elif outside_blocks(site):
            own = [n_layers - 1 if after_blocks(site) else 0]
        if own != picked and layer_text(choice) != "all":
            raise InterpError(f"The site {site} is at layer {own[0]} alone: leave the layers out.")
        each.append(own)
    if any(own != each[0] for own in each):
        raise InterpError(f"The sites {', '.join(sites)} are in other layers: capture them apart.")
    return each[0]
