"""Half precision, autocast and the choice of attention kernels."""

import pandas as pd
import pytest
import tiny
import torch

import interp
from interp.model.engine import fused

pytestmark = pytest.mark.usefixtures("terse")


@pytest.mark.parametrize("layout", ["tree", "plain"])
def test_large_key_biases_do_not_drown_the_scores_in_half_precision(layout, episode):
    model = tiny.transformer("qwen2", rope_parameters={"rope_type": "default", "rope_theta": 1e6})
    for projection in (
        model.model.layers[0].self_attn.q_proj,
        model.model.layers[0].self_attn.k_proj,
    ):
        projection.bias.data.view(-1, 8)[:, 3] = 100  # The slowest frequency, as in Qwen2.
    tiny.in_half(model).set_attn_implementation("sdpa")
    wanted = tiny.reference(model, tiny.tokenizer(), episode)["last"]["z"][:, :1]
    # Reading a hook of the attention turns the fused kernel off.
    got = interp.load(model, tokenizer=tiny.tokenizer()).capture(
        episode, ["z", "attn.hook_q"], layers=0, layout=layout
    )
    assert got["z"].dtype == torch.bfloat16
    assert tiny.relative_error(got["z"], wanted) < 0.02
    model.set_attn_implementation("eager")
    rounded = tiny.reference(model, tiny.tokenizer(), episode)["last"]["z"][:, :1]
    assert tiny.relative_error(rounded, wanted) > 0.2


@pytest.mark.parametrize("layout", ["tree", "plain"])
def test_a_callers_autocast_changes_no_number(layout, model, episode):
    def measure(hooked):
        attention = interp.attention(hooked, prompts=episode, layout=layout, norm_weighted=True)
        return hooked.score(episode, layout=layout), attention.tables["heads"]

    with torch.autocast("cpu", torch.bfloat16):
        got = measure(tiny.pair("llama-gqa")[1])
    for table, wanted in zip(got, measure(model), strict=True):
        pd.testing.assert_frame_equal(table, wanted, atol=1e-6)


def test_cudnn_attention_is_off_during_a_pass_only(model, episode, monkeypatch):
    enabled, attend = [], fused.TiledAttention.__call__

    def watched(*arguments, **options):
        enabled.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **options)

    monkeypatch.setattr(fused.TiledAttention, "__call__", watched)
    model.capture(episode)
    assert enabled and not any(enabled)
    assert torch.backends.cuda.cudnn_sdp_enabled()
