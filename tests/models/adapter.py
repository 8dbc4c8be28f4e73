"""A random LoRA adapter for the scripted attention model. It changes the logprobs, and not the reply."""

from pathlib import Path

import gguf
import numpy as np

from tests.models.gguf_file import gguf_file

RANK = 4


def write(path: Path, model: Path) -> Path:
    rng = np.random.default_rng(0)
    with gguf_file(path, "llama") as writer:
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        writer.add_float32("adapter.lora.alpha", RANK)
        for tensor in gguf.GGUFReader(model).tensors:
            if tensor.name.endswith(("attn_k.weight", "attn_v.weight")):
                outputs, inputs = tensor.data.shape
                for half, shape in (("a", (RANK, inputs)), ("b", (outputs, RANK))):
                    writer.add_tensor(f"{tensor.name}.lora_{half}", rng.normal(0, 0.2, shape).astype(np.float32))
    return path
