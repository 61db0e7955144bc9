"""An ordinary PyTorch program: a Llama with random weights, driven by one command a line."""

from __future__ import annotations

import gc
import json
import os
import sys
from contextlib import nullcontext
from typing import Any

import torch
from accelerate import dispatch_model, infer_auto_device_map, init_empty_weights
from torch.autograd.graph import save_on_cpu
from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard
from transformers import AutoModelForCausalLM, LlamaConfig

DEVICE = "cuda"
PROMPT_TOKENS = 512
DTYPE = torch.bfloat16
Json = dict[str, Any]


class Session:
    """Each public method is a command, which takes whole numbers."""

    def __init__(self) -> None:
        self._model: Any = None
        self._optimizer: torch.optim.Optimizer | None = None

    def ready(self) -> Json:
        """Answers once the imports are done. The card is untouched until `load`."""
        return {}

    def load(self, weight_bytes: int, width: int, offload_beyond: int) -> Json:
        """Builds a model of about that size. Given a limit, accelerate offloads the rest."""
        self._model = self._optimizer = None
        gc.collect()  # accelerate's hooks tie a model in cycles
        torch.cuda.empty_cache()
        model = empty_llama(weight_bytes, width)
        device_map = {}
        if offload_beyond:
            device_map = infer_auto_device_map(
                model,
                max_memory={0: offload_beyond, "cpu": 2 * weight_bytes},
                no_split_module_classes=["LlamaDecoderLayer"],
            )
        offloaded = tuple(f"{name}." for name, place in device_map.items() if place == "cpu")
        self._initialise(model, offloaded)
        embedding = unread_bytes(model)
        if offloaded:
            self._model = dispatch_model(model, device_map, skip_keys=["past_key_values"])
        else:
            self._model = model.to(DEVICE)
        return {"embedding_bytes": embedding}

    def shard(self, weight_bytes: int, width: int) -> Json:
        """Like `load`, under FSDP's offload of weights, gradients and optimizer state."""
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
        mesh = torch.distributed.device_mesh.init_device_mesh(DEVICE, (1,))
        model = empty_llama(weight_bytes, width)
        self._initialise(model, offloaded=("",))
        for module in *model.model.layers, model:
            fully_shard(module, mesh=mesh, offload_policy=CPUOffloadPolicy())
        self._model, self._optimizer = model, None
        return {}

    def _initialise(self, model: Any, offloaded: tuple[str, ...]) -> None:
        generator = torch.Generator(DEVICE).manual_seed(1)
        weights = {}
        for name, parameter in model.named_parameters():
            weight = torch.ones(parameter.shape, dtype=DTYPE, device=DEVICE)
            if weight.dim() > 1:
                weight.normal_(std=0.02, generator=generator)
            weights[name] = weight.cpu() if name.startswith(offloaded) else weight
        model.load_state_dict(weights, assign=True)

    @torch.inference_mode()
    def prefill(self, steps: int, tokens: int = PROMPT_TOKENS) -> Json:
        """Runs a long prompt, up to its first new token."""
        self._model.eval()
        prompt = self._prompt(tokens)
        clock = Clock()
        for _ in range(steps):
            clock.step(self._model(prompt, use_cache=False, logits_to_keep=1).logits.float().sum())
        return clock.fields()

    @torch.inference_mode()
    def decode(self, steps: int) -> Json:
        """Generates greedily after a short prompt."""
        self._model.eval()
        output = self._model(self._prompt(8), use_cache=True, logits_to_keep=1)
        token = output.logits[:, -1:].argmax(-1)
        token.item()
        clock = Clock()
        for _ in range(steps):
            output = self._model(token, past_key_values=output.past_key_values, use_cache=True)
            token = output.logits.argmax(-1)
            clock.step(token)
        return clock.fields()

    def train(self, steps: int, saves_on_host: int = 0) -> Json:
        """Takes AdamW steps on one batch. PyTorch can offload what the backward pass needs."""
        self._model.train()
        if not self._optimizer:
            # The default, unfused step makes a temporary as large as the model.
            self._optimizer = torch.optim.AdamW(self._model.parameters(), lr=1e-5, fused=True)
        batch = self._prompt(PROMPT_TOKENS)
        clock = Clock()
        for _ in range(steps):
            with save_on_cpu(pin_memory=True) if saves_on_host else nullcontext():
                loss = self._model(batch, labels=batch, use_cache=False).loss
            loss.backward()
            self._optimizer.step()
            self._optimizer.zero_grad()
            clock.step(loss)
        return clock.fields()

    def _prompt(self, tokens: int) -> torch.Tensor:
        generator = torch.Generator().manual_seed(2)
        prompt = torch.randint(self._model.config.vocab_size, (1, tokens), generator=generator)
        return prompt.to(DEVICE)


class Clock:
    """Time and result of each step. Fetching the result waits for all the step's work.

    Events give wall time on a card, and model time on the simulator.
    """

    def __init__(self) -> None:
        torch.cuda.reset_peak_memory_stats()
        self._last = self._now()
        self._seconds: list[float] = []
        self._results: list[float] = []

    @staticmethod
    def _now() -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        event.synchronize()
        return event

    def step(self, result: torch.Tensor) -> None:
        """Ends a step."""
        self._results.append(result.item())
        now = self._now()
        self._seconds.append(self._last.elapsed_time(now) / 1e3)
        self._last = now

    def fields(self) -> Json:
        """The answer to a command."""
        peak = torch.cuda.max_memory_allocated()
        return {"steps": self._seconds, "results": self._results, "peak_bytes": peak}


def unread_bytes(model: Any) -> int:
    """Inference reads only a few rows of an input embedding that is not the output's too."""
    table = model.get_input_embeddings().weight
    return 0 if table is model.get_output_embeddings().weight else int(table.nbytes)


def empty_llama(weight_bytes: int, width: int) -> Any:
    """Llama 2's proportions (7B has a width of 4096), with as many layers as the size allows."""
    vocabulary, inner = width * 125 // 16, width * 43 // 16
    layer = width * (4 * width + 3 * inner)
    layers = round((weight_bytes // DTYPE.itemsize - 2 * vocabulary * width) / layer)
    config = LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=max(layers, 1),
        num_attention_heads=width // 128,
        max_position_embeddings=4096,
        tie_word_embeddings=False,
    )
    with init_empty_weights(include_buffers=False):
        return AutoModelForCausalLM.from_config(config, dtype=DTYPE)


def main() -> None:
    """Serves commands until the input ends."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must not pass for an answer
    # cuDNN's attention plans anew for each sequence length, which would swamp a token's time.
    torch.backends.cuda.enable_cudnn_sdp(False)
    session = Session()
    for line in sys.stdin:
        name, *arguments = line.split()
        print(json.dumps(getattr(session, name)(*map(int, arguments))), file=answers)


if __name__ == "__main__":
    main()
