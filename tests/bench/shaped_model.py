"""Writes a model with Qwen2.5-1.5B's layers, vocabulary and chat template, and made-up F16 weights.

Usage: python -m tests.bench.shaped_model LLAMA_CPP_SOURCE FILE.gguf
It costs an engine as much as the real model does. It says random words, and never ends a reply.
"""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import GGUFReader, GGUFWriter
from numpy.typing import NDArray

from tests.models.gguf_file import gguf_file
from tests.models.weights import constant

WORD = re.compile("Ġ[a-z]{3,}")  # a space and letters, so that a reply is valid text and encodes to the same tokens
RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int


QWEN = Shape(layers=28, width=1536, feed_forward=8960, heads=12, kv_heads=2)
TINY = Shape(layers=1, width=32, feed_forward=32, heads=1, kv_heads=1)


def normal(spread: float, *shape: int) -> NDArray[np.float16]:
    return (RANDOM.standard_normal(shape, np.float32) * spread).astype(np.float16)


def add_vocabulary(writer: GGUFWriter, models: Path) -> list[str]:
    fields = GGUFReader(models / "ggml-vocab-qwen2.gguf").fields
    tokens: list[str] = fields["tokenizer.ggml.tokens"].contents()
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(tokens)
    writer.add_token_types(fields["tokenizer.ggml.token_type"].contents())
    writer.add_token_merges(fields["tokenizer.ggml.merges"].contents())
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(tokens.index("<|endoftext|>"))
    writer.add_eos_token_id(tokens.index("<|im_end|>"))
    writer.add_chat_template((models / "templates" / "Qwen-Qwen2.5-7B-Instruct.jinja").read_text())
    return tokens


def add_ends(writer: GGUFWriter, shape: Shape, tokens: list[str]) -> None:
    """The first lane of the hidden state is always high, and raises the logits of words."""
    embedding, output = normal(1, len(tokens), shape.width), normal(0.03, len(tokens), shape.width)
    embedding[:, 0] = 8
    output[:, 0] = [4 if WORD.fullmatch(token) else -4 for token in tokens]
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output_norm.weight", constant(1, shape.width))
    writer.add_tensor("output.weight", output)


def add_layers(writer: GGUFWriter, shape: Shape) -> None:
    width, inner, kv = shape.width, shape.feed_forward, shape.width // shape.heads * shape.kv_heads
    block = {
        "attn_norm.weight": constant(1, width),
        "attn_output.weight": normal(0.001, width, width),
        "ffn_norm.weight": constant(1, width),
        "ffn_gate.weight": normal(0.02, inner, width),
        "ffn_up.weight": normal(0.02, inner, width),
        "ffn_down.weight": normal(0.0003, width, inner),
    }
    for part, lanes in {"q": width, "k": kv, "v": kv}.items():
        block |= {f"attn_{part}.weight": normal(0.02, lanes, width), f"attn_{part}.bias": constant(0, lanes)}
    for layer in range(shape.layers):
        for name, tensor in block.items():
            writer.add_tensor(f"blk.{layer}.{name}", tensor)


def write(path: Path, source: Path, shape: Shape) -> None:
    with gguf_file(path, "qwen2") as writer:
        writer.add_name("made-up weights")
        writer.add_block_count(shape.layers)
        writer.add_context_length(1 << 17)
        writer.add_embedding_length(shape.width)
        writer.add_feed_forward_length(shape.feed_forward)
        writer.add_head_count(shape.heads)
        writer.add_head_count_kv(shape.kv_heads)
        writer.add_layer_norm_rms_eps(1e-6)
        writer.add_rope_freq_base(1e6)
        add_ends(writer, shape, add_vocabulary(writer, source / "models"))
        add_layers(writer, shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="llama.cpp's source, which has the vocabulary and the template")
    parser.add_argument("path", type=Path)
    parser.add_argument("--tiny", action="store_true", help="one narrow layer, to try a benchmark on a CPU")
    options = parser.parse_args()
    write(options.path, options.source, TINY if options.tiny else QWEN)


if __name__ == "__main__":
    main()
