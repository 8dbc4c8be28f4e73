"""A scripted model with as much KV for each token as a real one has, and little else to compute. It says one word."""

from pathlib import Path

from tests.models import scripted
from tests.models.gguf_file import gguf_file
from tests.models.script import CHATML_SPECIALS, Script, compile_script
from tests.models.weights import FEED_FORWARD, HEAD, Tensors, Weights


class HeavyWeights(Weights):
    heads = 1

    def attention(self) -> Tensors:
        lanes = self.heads * HEAD
        block = super().attention() | {f"attn_{part}.weight": self.normal(0.1, lanes, self.width) for part in "qkv"}
        return block | {"attn_output.weight": self.into_free_lanes(0.001, lanes)}

    def feed_forward(self) -> Tensors:
        return super().feed_forward() | {"ffn_down.weight": self.into_free_lanes(0.001, FEED_FORWARD)}


def write(path: Path, layers: int, heads: int) -> Path:
    """Its cache has 128 elements for each token, layer and head."""
    vocabulary = compile_script(Script(("Done.",), specials=CHATML_SPECIALS), retokenizes=True, specials=())
    model = HeavyWeights(vocabulary, 0)
    model.layers, model.heads = layers, heads
    with gguf_file(path, "llama") as writer:
        writer.add_name("heavy test model")
        writer.add_chat_template(scripted.TEMPLATE)
        writer.add_block_count(layers)
        writer.add_context_length(1 << 18)
        writer.add_embedding_length(model.width)
        writer.add_feed_forward_length(FEED_FORWARD)
        writer.add_layer_norm_rms_eps(1e-6)
        writer.add_head_count(heads)
        writer.add_head_count_kv(heads)
        writer.add_key_length(HEAD)
        writer.add_value_length(HEAD)
        scripted.add_vocabulary(writer, vocabulary)
        for name, tensor in model.build("attention").items():
            writer.add_tensor(name, tensor)
    return path
