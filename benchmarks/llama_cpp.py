"""llama.cpp's time for as many tokens as a capture computes. It returns no activations."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

# Query tokens per batch. In a larger one, they would attend to many keys that no query does.
_BATCH = 128


def can_time(model: Any) -> bool:
    """`model` is a transformers model."""
    suits = model.config.model_type == "llama" and model.device.type == "cpu"
    return suits and model.dtype == torch.float32 and shutil.which("llama-bench") is not None


def seconds(config: Any, context_tokens: int, query_tokens: int, repeats: int) -> float:
    """The context, then the queries' tokens after it. With flash attention if that is sooner."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gguf")
        write_random_model(config, path)
        context = _seconds_per_token(path, context_tokens, 0, repeats)
        queries = _seconds_per_token(path, _BATCH, context_tokens, repeats)
    return context_tokens * context + query_tokens * queries


def _seconds_per_token(path: Path, tokens: int, after: int, repeats: int) -> float:
    command = [
        *("llama-bench", "--model", path, "--output", "json", "--repetitions", repeats),
        *("--n-prompt", tokens, "--n-depth", after, "--n-gen", 0, "--flash-attn", "0,1"),
        *("--threads", torch.get_num_threads(), "--n-gpu-layers", 0),
    ]
    finished = subprocess.run(list(map(str, command)), capture_output=True, check=True)
    return 1 / max(test["avg_ts"] for test in json.loads(finished.stdout))


def write_random_model(config: Any, path: Path) -> None:
    """Of a Llama's shape, in float32. The time does not depend on the weights' values."""
    import gguf  # Here, so that the other routes run where it is not installed.

    width, inner = config.hidden_size, config.intermediate_size
    kv_width = width // config.num_attention_heads * config.num_key_value_heads
    shapes = {"token_embd": (config.vocab_size, width), "output_norm": (width,)}
    in_block = {
        "attn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (kv_width, width),
        "attn_v": (kv_width, width),
        "attn_output": (width, width),
        "ffn_norm": (width,),
        "ffn_gate": (inner, width),
        "ffn_up": (inner, width),
        "ffn_down": (width, inner),
    }
    for layer in range(config.num_hidden_layers):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in in_block.items()}

    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", 0.02 * random.standard_normal(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
