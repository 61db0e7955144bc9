"""Draws the jobs of torch_models.py from a seed, and starts each on a simulated machine."""

from __future__ import annotations

import json
import math
import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import NamedTuple

from machine import GIB, MIB, SIMULATED_CARDS, TORCH_THREAD, BenchError, Job, Json, Machine

# Each has its tokens and backward passes in a step, and the bytes that it holds for one of weights.
TORCH_JOBS = {
    "decode": (1, 0, 1),
    "short prefill": (384, 0, 1),
    "long prefill": (2048, 0, 1.1),
    "training": (512, 1, 4.4),
    "accumulating": (256, 3, 4.6),
    "checkpointing": (1024, 1, 4.3),
}
TORCH_MODELS = "llama", "gpt2", "bert", "phi3", "t5", "neox", "qwen2"
TORCH_PROGRAM = Path(__file__).with_name("torch_models.py")


@dataclass(frozen=True)
class Setup:
    """A simulated machine. With a second GPU, that is idle and on NVLink."""

    card: int
    gpus: int = 1
    flags: tuple[str, ...] = ()
    has_slow_thread: bool = False

    def after(self, remedy: Json) -> Setup:
        """The same with a remedy applied."""
        if remedy["hbm_bytes"]:
            return replace(self, card=remedy["hbm_bytes"])
        return Setup(self.card, 1 + (remedy["key"] == "peer"), tuple(remedy["setting"].split()))

    def settings(self) -> dict[str, str]:
        """Each flag as its variable."""
        flags = [f"--tiers=host={SIMULATED_CARDS * self.card // MIB}M", *self.flags]
        pairs = (flag.removeprefix("--").split("=", 1) for flag in flags)
        ours = {f"VRAMPOOL_{name.upper().replace('-', '_')}": value for name, value in pairs}
        ours |= TORCH_THREAD if self.has_slow_thread else {}
        return ours | {"CUDASIM_HBM": f"{self.card // MIB}M", "CUDASIM_GPUS": str(self.gpus)}


class Step(NamedTuple):
    """With the peak so far of the live bytes that a step uses."""

    seconds: float
    peak: int


# A job's log, and a way to get so many more of its steps.
Child = tuple[Path, Callable[[int], list[Step]]]


class Parent:
    """The process that has imported PyTorch."""

    def __init__(self, job: Job) -> None:
        self._job, self._turn = job, Lock()

    @contextmanager
    def fork(self, request: Json, setup: Setup) -> Iterator[Child]:
        """The child ends when its FIFO is closed."""
        with TemporaryDirectory(prefix="vrampool-bench-") as state:
            log, fifo = Path(state, "placement.jsonl"), Path(state, "steps")
            os.mkfifo(fifo)
            own = {"VRAMPOOL_LOG": str(log).replace("%", "%%"), "VRAMPOOL_STATE": state}
            settings = setup.settings() | own | {"CUDASIM_MACHINE": state}
            with self._turn:
                self._job.ask(json.dumps(request | {"fifo": str(fifo), "settings": settings}))

            def steps(count: int) -> list[Step]:
                found = [Step(*json.loads(line)) for line in islice(lines, count)]
                if len(found) < count:
                    raise BenchError("\n".join(["the job ended", *self._job.messages()[-12:]]))
                return found

            with fifo.open() as lines:
                yield log, steps


@contextmanager
def torch_parent(machine: Machine) -> Iterator[Parent]:
    """Its children run in real time."""
    program = [machine.python, str(TORCH_PROGRAM)]
    with machine.build.start(["--simulate"], program=program, logged=False) as job:
        yield Parent(job)


def cards_of(machine: Machine, name: str) -> float:
    """The seed gives each workload's size, up to what one peer can take."""
    return round(random.Random(f"{machine.seed} {name}").uniform(1.15, 1.9), 2)


def torch_request(machine: Machine, name: str) -> Json:
    """The seed also gives the model and the batch. A larger card has a wider model."""
    tokens, backward, held = TORCH_JOBS[name]
    draw = random.Random(f"{machine.seed} batch of {name}")
    batch = draw.choice((1, 2))
    model = TORCH_MODELS[(machine.seed + list(TORCH_JOBS).index(name)) % len(TORCH_MODELS)]
    return {
        "title": f"{model} {name} x {cards_of(machine, name):g}",
        "model": model,
        "bytes": int(cards_of(machine, name) * machine.card / held),
        "width": 512 * round(3 * math.sqrt(machine.card / GIB)),
        "batch": batch,
        "tokens": math.ceil(tokens * draw.uniform(0.7, 1.3) / batch),
        "checkpoints": name == "checkpointing",
        "backward": backward,
    }
