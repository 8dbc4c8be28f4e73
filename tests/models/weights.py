"""Weights that make a real architecture recite a script.

The hidden state has two parts. Its first FREE lanes are random, and are the only ones that layers write to: they set
the runner-up logprobs, which therefore betray a wrong KV or recurrent state. Each other lane stands for one step of
the script, passes through the layers untouched, and selects the next token.
"""

import re

import numpy as np
from numpy.typing import NDArray

from tests.models.script import Vocabulary

Tensors = dict[str, NDArray[np.float32]]

FREE = 64
HEAD = 64
FEED_FORWARD = 128
LAYERS = 2
CONV_KERNEL = 4
SSM_STATE = 16
SSM_RANK = 8
LANE_LEVEL = 8.0
CHOICE_WEIGHTS = (5.0, 3.5)  # far enough apart that sampling takes the first unless it is forbidden


def constant(value: float, *shape: int) -> NDArray[np.float32]:
    return np.full(shape, value, np.float32)


class Weights:
    layers = LAYERS

    def __init__(self, vocabulary: Vocabulary, seed: int) -> None:
        self.vocabulary = vocabulary
        self.width = FREE + HEAD * -(-len(vocabulary.successors) // HEAD)
        self.random = np.random.default_rng(seed)

    def build(self, kind: str) -> Tensors:
        tensors = self.ends()
        if kind == "sliding":
            tensors["token_embd.weight"] /= self.width**0.5  # Gemma multiplies by this on the way in
        for layer in range(self.layers):
            block = self.recurrent() if kind == "hybrid" and layer == 0 else self.attention()
            block |= self.feed_forward()
            if kind == "recurrent":  # Mamba has none of Jamba's inner norms
                block = {name: t for name, t in self.recurrent().items() if not re.match(r"ssm_\w+_norm", name)}
            if kind == "sliding":
                block |= self.gemma_norms()
            tensors |= {f"blk.{layer}.{name}": tensor for name, tensor in block.items()}
        return tensors

    def normal(self, spread: float, *shape: int) -> NDArray[np.float32]:
        return self.random.normal(0, spread, shape).astype(np.float32)

    def into_free_lanes(self, spread: float, inputs: int) -> NDArray[np.float32]:
        matrix = self.normal(spread, self.width, inputs)
        matrix[FREE:] = 0
        return matrix

    def ends(self) -> Tensors:
        count = len(self.vocabulary.tokens)
        embedding = self.into_free_lanes(1, count).T.copy()
        output = self.into_free_lanes(0.03, count).T.copy()
        successors = self.vocabulary.successors
        for lane, (token, choices) in enumerate(successors.items(), FREE):
            holders = [other for other in range(count) if other not in successors] if token is None else [token]
            embedding[holders, lane] = LANE_LEVEL
            output[choices, lane] = CHOICE_WEIGHTS[: len(choices)]
        return {"token_embd.weight": embedding, "output_norm.weight": constant(1, self.width), "output.weight": output}

    def attention(self) -> Tensors:
        return {
            "attn_norm.weight": constant(1, self.width),
            "attn_q.weight": self.normal(0.15, self.width, self.width),
            "attn_k.weight": self.normal(0.15, HEAD, self.width),
            "attn_v.weight": self.normal(0.1, HEAD, self.width),
            "attn_output.weight": self.into_free_lanes(0.05, self.width),
        }

    def recurrent(self) -> Tensors:
        inner = 2 * self.width
        return {
            "attn_norm.weight": constant(1, self.width),
            "ssm_in.weight": self.normal(0.1, 2 * inner, self.width),
            "ssm_conv1d.weight": self.normal(0.4, inner, CONV_KERNEL),
            "ssm_conv1d.bias": constant(0, inner),
            "ssm_x.weight": self.normal(0.1, SSM_RANK + 2 * SSM_STATE, inner),
            "ssm_dt_norm.weight": constant(1, SSM_RANK),
            "ssm_b_norm.weight": constant(1, SSM_STATE),
            "ssm_c_norm.weight": constant(1, SSM_STATE),
            # Small steps and a slow decay: the state remembers thousands of tokens.
            "ssm_dt.weight": self.normal(0.01, inner, SSM_RANK),
            "ssm_dt.bias": constant(-6.5, inner),
            "ssm_a": constant(-0.25, inner, SSM_STATE),
            "ssm_d": constant(0, inner),
            "ssm_out.weight": self.into_free_lanes(0.02, inner),
        }

    def feed_forward(self) -> Tensors:
        return {
            "ffn_norm.weight": constant(1, self.width),
            "ffn_gate.weight": self.normal(0.05, FEED_FORWARD, self.width),
            "ffn_up.weight": self.normal(0.05, FEED_FORWARD, self.width),
            "ffn_down.weight": self.into_free_lanes(0.05, FEED_FORWARD),
        }

    def gemma_norms(self) -> Tensors:
        return {
            "attn_q_norm.weight": constant(1.7, HEAD),
            "attn_k_norm.weight": constant(1.7, HEAD),
            "post_attention_norm.weight": constant(0.25, self.width),
            "post_ffw_norm.weight": constant(0.1, self.width),
        }
