"""The scripted attention model as a Hugging Face checkpoint, which vLLM and SGLang load."""

import json
import re
from pathlib import Path

import numpy as np
from gguf import TokenType

from tests.models import scripted, weights
from tests.models.script import Vocabulary, chatml, compile_script

NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def write(folder: Path, template: str = scripted.TEMPLATE, seed: int = 0, padding: int = 0) -> Path:
    """`padding` widens each feed-forward layer with units that add nothing, and only cost time."""
    vocabulary = compile_script(chatml(), retokenizes=True, specials=())
    model = weights.Weights(vocabulary, seed)
    ends = {"bos_token": vocabulary.bos, "eos_token": vocabulary.ends[0]}
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": len(vocabulary.tokens),
        "hidden_size": model.width,
        "intermediate_size": weights.FEED_FORWARD + padding,
        "num_hidden_layers": weights.LAYERS,
        "num_attention_heads": model.width // weights.HEAD,
        "num_key_value_heads": 1,
        "max_position_embeddings": 1 << 15,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "torch_dtype": "float32",
    }
    files = {
        "config": config | {f"{name}_id": token for name, token in ends.items()},
        "tokenizer": tokenizer(vocabulary),
        "tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
        | {name: vocabulary.tokens[token] for name, token in ends.items()},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    tensors = model.build("attention")
    for name in [name for name in tensors if re.search("ffn_(gate|up|down)", name)]:
        tensors[name] = np.pad(tensors[name], ((0, 0), (0, padding)) if "down" in name else ((0, padding), (0, 0)))
    write_safetensors(folder / "model.safetensors", tensors)
    return folder


def tokenizer(vocabulary: Vocabulary) -> dict[str, object]:
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": at, "content": token, "special": kind == TokenType.CONTROL} | plain
        for at, (token, kind) in enumerate(zip(vocabulary.tokens, vocabulary.types, strict=True))
        if kind != TokenType.NORMAL
    ]
    model = {"type": "BPE", "vocab": {token: at for at, token in enumerate(vocabulary.tokens)}, "merges": []}
    return {"version": "1.0", "added_tokens": added, "pre_tokenizer": bytewise, "decoder": bytewise, "model": model}


def write_safetensors(path: Path, tensors: weights.Tensors) -> None:
    index, data = {}, b""
    for name, tensor in tensors.items():
        layer, _, part = name.removesuffix(".weight").rpartition(".")
        own = re.sub(r"^blk(.*)", r"model.layers\1.", layer) + NAMES[part] + ".weight"
        index[own] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": [len(data), len(data) + tensor.nbytes]}
        data += tensor.tobytes()
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)
