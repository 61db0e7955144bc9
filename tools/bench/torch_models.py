"""Ordinary PyTorch jobs of several kinds, each forked from one process that has done the imports.

A line of input is a request in JSON. Its job writes each step's seconds and peak of bytes to the
FIFO that it names, until nobody reads them.
"""

from __future__ import annotations

import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch_job import DEVICE, DTYPE, Clock, Json, empty_llama, unread_bytes
from transformers import (
    BertConfig,
    BertForMaskedLM,
    GPT2Config,
    GPT2LMHeadModel,
    GPTNeoXConfig,
    GPTNeoXForCausalLM,
    Phi3Config,
    Phi3ForCausalLM,
    Qwen2Config,
    Qwen2ForCausalLM,
    T5Config,
    T5ForConditionalGeneration,
)

MOST_SECONDS = 600
VOCABULARY, HEAD = 16000, 128
Step = Callable[[], torch.Tensor]


def layers(weight_bytes: int, width: int, squares: int) -> int:
    """How many layers of so many square matrices there is room for beside the embedding."""
    return max(round((weight_bytes / DTYPE.itemsize / width - VOCABULARY) / squares / width), 1)


def gpt2(size: int, width: int) -> Any:
    """Fused query, key and value, with biases."""
    shape = {"n_embd": width, "n_head": width // HEAD, "n_layer": layers(size, width, 12)}
    return GPT2LMHeadModel(GPT2Config(vocab_size=VOCABULARY, n_positions=4096, **shape))


def proportions(size: int, width: int, inner: int) -> Json:
    """In the words that most configurations use."""
    return {
        "vocab_size": VOCABULARY,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": width // HEAD,
        "num_hidden_layers": layers(size, width, 12),
    }


def bert(size: int, width: int) -> Any:
    """An encoder, with dropout."""
    shape = proportions(size, width, 4 * width)
    return BertForMaskedLM(BertConfig(max_position_embeddings=4096, **shape))


def phi3(size: int, width: int) -> Any:
    """Few and large matrices, since the MLP's are fused too."""
    return Phi3ForCausalLM(Phi3Config(pad_token_id=0, **proportions(size, width, width * 8 // 3)))


def neox(size: int, width: int) -> Any:
    """Attention and the MLP run side by side."""
    return GPTNeoXForCausalLM(GPTNeoXConfig(**proportions(size, width, 4 * width)))


def qwen2(size: int, width: int) -> Any:
    """Few heads of keys and values, and a wide MLP."""
    shape = proportions(size, width, width * 13 // 4)
    return Qwen2ForCausalLM(Qwen2Config(num_key_value_heads=4, **shape))


def t5(size: int, width: int) -> Any:
    """An encoder and a decoder."""
    shape = {"d_model": width, "d_kv": HEAD, "num_heads": width // HEAD, "d_ff": 4 * width}
    depth = layers(size, width, 28)
    return T5ForConditionalGeneration(T5Config(vocab_size=VOCABULARY, num_layers=depth, **shape))


MODELS = {
    "llama": empty_llama,
    "gpt2": gpt2,
    "bert": bert,
    "phi3": phi3,
    "neox": neox,
    "qwen2": qwen2,
    "t5": t5,
}


def build(request: Json) -> Any:
    """The weights are zeros. They are uploaded, since the simulator runs no kernel that fills."""
    with torch.device("meta"):
        model = MODELS[request["model"]](request["bytes"], request["width"]).to(DTYPE)
    model.to_empty(device=DEVICE).tie_weights()
    zeros = torch.zeros(max(each.numel() for each in model.parameters()), dtype=DTYPE)
    for parameter in model.parameters():
        parameter.data.view(-1).copy_(zeros[: parameter.numel()])
    return model


def forward_pass(model: Any, request: Json) -> Step:
    """Given no mask, a causal model would look at values to make one."""
    tokens = request["tokens"]
    ids = torch.zeros(request["batch"], tokens, dtype=torch.long, device=DEVICE)
    mask = torch.zeros(1, 1, tokens, tokens, dtype=DTYPE, device=DEVICE)
    causal = {"attention_mask": mask, "use_cache": False}
    inputs = {"bert": {}, "t5": {"decoder_input_ids": ids, "use_cache": False}}
    return lambda: model(ids, **inputs.get(request["model"], causal)).logits.float().mean()


def step_of(model: Any, request: Json) -> Step:
    """With no backward passes it is inference, and with several their gradients accumulate."""
    forward = forward_pass(model, request)
    model.train(request["backward"] > 0)
    if not request["backward"]:
        return torch.no_grad()(forward)
    if request["checkpoints"]:
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> torch.Tensor:
        for _ in range(request["backward"]):
            loss = forward()
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def perform(request: Json) -> None:
    """The library and the simulator read their settings when CUDA starts, which is after this."""
    signal.alarm(MOST_SECONDS)
    os.environ.update(request["settings"])
    with suppress(BrokenPipeError), open(request["fifo"], "wb", buffering=0) as answers:
        model = build(request)
        step, clock = step_of(model, request), Clock()
        unread = 0 if request["backward"] else unread_bytes(model)
        while True:
            clock.step(step())
            fields = clock.fields()
            answers.write(b"[%r, %d]\n" % (fields["steps"][-1], fields["peak_bytes"] - unread))


def main() -> None:
    """Serves requests until the input ends."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    torch.backends.cuda.enable_cudnn_sdp(False)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if not os.fork():
            perform(json.loads(line))
            os._exit(0)
        print("{}", file=answers)


if __name__ == "__main__":
    main()
