"""A BERT of noise, as an embedder or a reranker. It serves only to be recognized, loaded and run."""

import string
from pathlib import Path

import numpy as np
from gguf import PoolingType

from tests.models.gguf_file import gguf_file

WIDTH = 32
CONTEXT = 2048


def write(path: Path, *, reranks: bool = False) -> Path:
    letters = string.ascii_lowercase + string.digits + string.punctuation
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"▁{letter}" for letter in letters)]
    layers = {"token_embd_norm": (WIDTH,), "blk.0.attn_output_norm": (WIDTH,), "blk.0.layer_output_norm": (WIDTH,)}
    for part in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down"):
        layers[f"blk.0.{part}"] = (WIDTH, WIDTH)
    if reranks:
        layers |= {"cls": (WIDTH, WIDTH), "cls.output": (1, WIDTH)}
    rows = {"token_embd": len(tokens), "token_types": 2, "position_embd": CONTEXT}
    shapes = {f"{name}.weight": (count, WIDTH) for name, count in rows.items()}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}

    random = np.random.default_rng(1)
    with gguf_file(path, "bert") as writer:
        writer.add_context_length(CONTEXT)
        writer.add_embedding_length(WIDTH)
        writer.add_feed_forward_length(WIDTH)
        writer.add_block_count(1)
        writer.add_head_count(1)
        writer.add_layer_norm_eps(1e-12)
        writer.add_causal_attention(False)
        if not reranks:
            writer.add_pooling_type(PoolingType.MEAN)
        writer.add_tokenizer_model("bert")
        writer.add_token_list(tokens)
        writer.add_token_types([3] * 5 + [1] * (len(tokens) - 5))
        writer.add_token_type_count(2)
        writer.add_pad_token_id(0)
        writer.add_unk_token_id(1)
        writer.add_bos_token_id(2)
        writer.add_eos_token_id(3)
        writer.add_sep_token_id(3)
        writer.add_mask_token_id(4)
        for name, shape in shapes.items():
            writer.add_tensor(name, random.normal(0, 0.5, shape).astype(np.float32))
    return path
