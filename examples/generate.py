"""Generates tokens with a Llama of random weights, at a size that you choose.

    vrampool run --hbm 1G -- python examples/generate.py --gib 1.3

The run is deterministic: on a GPU it prints the same tokens with and without vrampool.
"""

import argparse
import math
import os

import torch
from transformers import LlamaConfig, LlamaForCausalLM

WIDTH = 1024
VOCABULARY = 4096
LAYER_BYTES = 13 * WIDTH * WIDTH * 4  # float32: four square matrices, and three of thrice the size


def make_model(gib: float) -> torch.nn.Module:
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=3 * WIDTH,
        num_attention_heads=16,
        num_hidden_layers=math.ceil(gib * 2**30 / LAYER_BYTES),
    )
    return LlamaForCausalLM(config)


def main() -> None:
    parser = argparse.ArgumentParser(description="Generate tokens with a random Llama.")
    parser.add_argument("--gib", type=float, required=True, help="size of the weights")
    parser.add_argument("--tokens", type=int, default=20)
    arguments = parser.parse_args()

    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = make_model(arguments.gib).eval()
        tokens = torch.randint(VOCABULARY, (1, 16))

    # Not model.generate(), which has a kernel decide when to stop: the simulator runs none.
    cache = None
    with torch.inference_mode():
        for step in range(arguments.tokens):
            output = model(input_ids=tokens, past_key_values=cache, use_cache=True)
            cache = output.past_key_values
            logit, tokens = output.logits[:, -1].max(dim=-1, keepdim=True)
            print(f"step {step}: token {tokens.item()}, logit {logit.item()}", flush=True)


if __name__ == "__main__":
    main()
