"""An image projector for the scripted models. Its weights are noise, so it serves only to be loaded and run."""

import base64
from pathlib import Path

import numpy as np
from gguf import GGUFReader

from tests.models.gguf_file import gguf_file

WIDTH = 16
SIDE = 32
PATCH = 16
LAYERS = 2


def image(seed: int) -> dict[str, object]:
    """A content part with a picture of noise."""
    picture = f"P6 {SIDE} {SIDE} 255\n".encode() + np.random.default_rng(seed).bytes(SIDE * SIDE * 3)
    return {"type": "image_url", "image_url": {"url": f"data:image/ppm;base64,{base64.b64encode(picture).decode()}"}}


def write(path: Path, model: Path, seed: int = 1) -> Path:
    """Writes a LLaVA projector whose output fits `model`, and returns its path."""
    embedding = next(tensor for tensor in GGUFReader(model).tensors if tensor.name == "token_embd.weight")
    output = int(embedding.shape[0])
    layers = {"v.pre_ln": (WIDTH,), "mm.0": (output, WIDTH), "mm.2": (output, output)}
    for layer in range(LAYERS):
        for part in ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down", "ln1", "ln2"):
            layers[f"v.blk.{layer}.{part}"] = (WIDTH,) if part.startswith("ln") else (WIDTH, WIDTH)
    shapes = {"v.class_embd": (WIDTH,), "v.position_embd.weight": (1 + (SIDE // PATCH) ** 2, WIDTH)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}

    random = np.random.default_rng(seed)
    with gguf_file(path, "clip") as writer:
        writer.add_clip_has_vision_encoder(True)
        writer.add_clip_projector_type("mlp")
        writer.add_vision_image_size(SIDE)
        writer.add_vision_patch_size(PATCH)
        writer.add_vision_embedding_length(WIDTH)
        writer.add_vision_feed_forward_length(WIDTH)
        writer.add_vision_projection_dim(output)
        writer.add_vision_block_count(LAYERS)
        writer.add_vision_head_count(1)
        writer.add_vision_attention_layernorm_eps(1e-6)
        writer.add_vision_image_mean([0.5, 0.5, 0.5])
        writer.add_vision_image_std([0.25, 0.25, 0.25])
        writer.add_tensor("v.patch_embd.weight", random.normal(0, 0.1, (WIDTH, 3, PATCH, PATCH)).astype(np.float16))
        for name, shape in shapes.items():
            writer.add_tensor(name, random.normal(0, 0.1, shape).astype(np.float32))
    return path
