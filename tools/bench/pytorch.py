"""Real PyTorch on a real card, beside first-fit and beside accelerate's offloading."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from machine import GIB, MIB, BenchError, Job, Json, Machine, size_text
from report import Report, at_least, at_most
from sweeps import require_no_spill, shares

DEVICE = "cuda"
PROGRAM = Path(__file__).with_name("torch_job.py")
FIT_ROUNDS = 7
# Attention's backward pass adds in no fixed order, so even two native runs differ a little.
LOSS_TOLERANCE = 0.02


class Stage:
    """The size of the card and of the model, and the processes that compete on them."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.card = machine.card // 2
        self.width = 4096 if self.card >= 4 * GIB else 1024
        self.cap = f"--hbm={self.card // MIB}M"

    @contextmanager
    def start(self, *flag_lists: Sequence[str] | None) -> Iterator[list[Job]]:
        """Starts all at once, as imports outlast the work, and waits until all are idle."""
        program = [self._machine.python, str(PROGRAM), DEVICE]
        with ExitStack() as stack:
            jobs = [
                stack.enter_context(self._machine.build.start(flags, program=program))
                for flags in flag_lists
            ]
            for job in jobs:
                job.send("ready")
            for job in jobs:
                job.is_answering(within_seconds=300)
            yield jobs

    def load(self, job: Job, cards: float, offload_beyond: int = 0) -> Json:
        """Builds a job's first model. A job that died while importing fails here, and alone."""
        job.receive()
        return job.ask("load", int(cards * self.card), self.width, offload_beyond)


def check_results(ours: Json, native: Json, tolerance: float = 0) -> None:
    """Compares tokens, logits or losses, over as many steps as both runs took."""
    pairs = list(zip(ours["results"], native["results"], strict=False))
    if not all(math.isclose(a, b, rel_tol=tolerance) for a, b in pairs):
        raise BenchError(f"wrong answer: {ours['results']}, where native gave {native['results']}")


def milliseconds(steps: Sequence[float]) -> list[float]:
    """From seconds."""
    return [1e3 * seconds for seconds in steps]


def generate(machine: Machine, report: Report) -> None:
    """A model of 1.5 cards decodes, then reads a long prompt."""
    stage = Stage(machine)
    report.heading(f"a bf16 Llama of 1.5 cards of {size_text(stage.card)}", machine.label)
    peers = {
        "vrampool": ([stage.cap], 12, 0),
        "first-fit": ([stage.cap, "--policy=first-fit"], 2, 0),
        # accelerate leaves room for one offloaded layer, but none for activations or workspace.
        "accelerate": ([stage.cap, "--engine=off"], 1, stage.card * 15 // 16 - 64 * MIB),
    }
    with stage.start(None, *(flags for flags, _, _ in peers.values())) as (native, *jobs):
        model = stage.load(native, 1.5)
        tokens, logits = native.ask("decode", 24), native.ask("prefill", 6)
        native.close()
        bound = machine.bound(model["bytes_read"], stage.card, median(tokens["steps"][4:]))
        report.figure("decode, the bound", [1 / bound], "tok/s")
        report.figure("decode, uncapped", [1 / step for step in tokens["steps"][4:]], "tok/s")
        report.figure("512-token prefill, uncapped", milliseconds(logits["steps"][1:]), "ms")
        for job, (name, (_, warm_up, offload_beyond)) in zip(jobs, peers.items(), strict=True):
            ours = name == "vrampool"
            with report.attempt(name):
                stage.load(job, 1.5, offload_beyond)
                job.ask("decode", warm_up)
                settling = job.moves() if ours else 0
                decoded = job.ask("decode", max(warm_up, 5))
                report.figure(f"decode, {name}", [1 / step for step in decoded["steps"]], "tok/s")
                report.figure(
                    f"decode, share of the link bound, {name}",
                    shares(bound, decoded["steps"]),
                    "%",
                    at_least(90) if ours else None,
                )
                if ours:
                    report.figure("moves once settled", [job.moves() - settling], "", at_most(0))
                prefilled = job.ask("prefill", 4)
                steps = milliseconds(prefilled["steps"][1:])
                report.figure(f"512-token prefill, {name}", steps, "ms")
                check_results(decoded, tokens)
                check_results(prefilled, logits)
                job.close()
            job.abandon()


def fit(machine: Machine, report: Report) -> None:
    """A native and a preloaded process take turns on a model that fits."""
    stage = Stage(machine)
    report.heading(f"a bf16 Llama of {size_text(stage.card // 2)} that fits", machine.label)
    with stage.start(None, []) as jobs:
        for job in jobs:
            stage.load(job, 0.5)
        for command, steps, tolerance in ("decode", 40, 0), ("train", 4, LOSS_TOLERANCE):
            with report.attempt(command):
                rounds = [[job.ask(command, steps) for job in jobs] for _ in range(FIT_ROUNDS + 1)]
                check_results(rounds[0][1], rounds[0][0], tolerance)
                require_no_spill(jobs[1])
                speeds = [
                    100 * median(native["steps"]) / median(ours["steps"])
                    for native, ours in rounds[1:]
                ]
                report.figure(f"{command}, speed of native", speeds, "%", at_least(99))


def adamw(machine: Machine, report: Report) -> None:
    """Weights, gradients and two moments of half a card each."""
    stage = Stage(machine)
    report.heading(f"AdamW on 512 tokens, 2 cards of {size_text(stage.card)}", machine.label)
    runs = {"vrampool": ([stage.cap], 6), "first-fit": ([stage.cap, "--policy=first-fit"], 2)}
    with stage.start(None, *(flags for flags, _ in runs.values())) as (native, *jobs):
        stage.load(native, 0.5)
        losses = native.ask("train", 10)
        native.close()
        report.figure("step, uncapped", milliseconds(losses["steps"][2:]), "ms")
        for job, (name, (_, warm_up)) in zip(jobs, runs.items(), strict=True):
            with report.attempt(name):
                stage.load(job, 0.5)
                trained = job.ask("train", warm_up + 4)
                report.figure(f"step, {name}", milliseconds(trained["steps"][warm_up:]), "ms")
                report.figure(f"moves in {warm_up + 4} steps, {name}", [job.moves()], "")
                check_results(trained, losses, LOSS_TOLERANCE)
                job.close()
            job.abandon()
