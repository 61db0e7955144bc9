"""Real PyTorch, beside first-fit and the offloading of accelerate and PyTorch.

On the simulator only products, the fused optimizer and copies take time on the card. The CPU
takes time in inference alone, since a backward pass has a thread whose clock nobody waits for.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from contest import (
    ACCELERATE,
    ENGINES,
    FIRST_FIT,
    FSDP,
    FSDP_SAVING,
    MANAGED,
    MAPPED,
    Outcome,
    Run,
    outcome_by_peak,
)
from machine import (
    GIB,
    MIB,
    SIMULATED_CARDS,
    TORCH_THREAD,
    BenchError,
    Job,
    Json,
    Machine,
    size_text,
)
from report import Report, at_least
from sweeps import require_no_spill
from targets import HEADLINE_CARDS, Judge, near_bound, prefill, training

PROGRAM = Path(__file__).with_name("torch_job.py")
FIT_ROUNDS = 7
SETTLING, MEASURED = 8, 4
PROMPTS = 512, 4096
# Activations, for each token and unit of width: three of the MLP's tensors, and four of the rest.
TOKEN_BYTES = 24
# Attention's backward pass adds in no fixed order, so even two native runs differ a little.
LOSS_TOLERANCE = 0.02


class Stage:
    """The size of the card and of the model, and the processes that compete on them."""

    def __init__(self, machine: Machine, simulator: Mapping[str, str] | None = None) -> None:
        self.machine, self._simulator = machine, dict(simulator or {})
        self.card = machine.card // 2
        self.width = 4096 if self.card >= 4 * GIB else 1024

    def contestants(self, *frameworks: str) -> dict[str, list[str]]:
        """Each one's flags. `--engine=off` holds a framework to the same HBM, and does no more."""
        flags = {MAPPED: [], FIRST_FIT: ["--policy=first-fit"]}
        if self.machine.allows_managed:
            flags[MANAGED] = ["--engine=managed"]
        return flags | {name: ["--engine=off"] for name in frameworks}

    def beside(self, tokens: int) -> int:
        """HBM for accelerate, which leaves room for an offloaded layer but not for activations."""
        return self.card * 15 // 16 - 64 * MIB - (tokens - PROMPTS[0]) * self.width * TOKEN_BYTES

    def outcome(self, what: str, native: Json, unread: int = 0) -> Outcome:
        """As in the grid, the bound goes by the peak of live bytes."""
        steps, peak = native["steps"][-MEASURED:], native["peak_bytes"] - unread
        return outcome_by_peak(self.machine, what, steps, peak, self.card)

    @contextmanager
    def start(self, *flag_lists: Sequence[str] | None, small: bool = True) -> Iterator[list[Job]]:
        """Starts all at once, as imports outlast the work, and waits until all are idle."""
        with ExitStack() as stack:
            jobs = [stack.enter_context(self._start(flags, small)) for flags in flag_lists]
            for job in jobs:
                job.send("ready")
            for job in jobs:
                job.is_answering(within_seconds=300)
            yield jobs

    def _start(self, flags: Sequence[str] | None, small: bool) -> Job:
        """With no flags, a native job on a card that holds it."""
        start = partial(self.machine.build.start, program=[self.machine.python, str(PROGRAM)])
        card, roomy = f"{self.card // MIB}M", f"{SIMULATED_CARDS * self.card // MIB}M"
        if not self.machine.simulated:
            return start([f"--hbm={card}", *flags] if flags is not None and small else flags)
        settings = self._simulator | {"CUDASIM_HBM": roomy if flags is None else card}
        if flags is None:  # only the launcher brings the stand-ins
            return start(["--simulate", "--engine=off"], settings=settings)
        return start(["--simulate", f"--tiers=host={roomy}", *flags], settings=settings)

    def load(self, job: Job, cards: float, offload_beyond: int = 0) -> Json:
        """Builds a job's first model. A job that died while importing fails here, and alone."""
        job.receive()
        return job.ask("load", int(cards * self.card), self.width, offload_beyond)

    def check_results(self, ours: Json, native: Json, tolerance: float = 0) -> None:
        """Compares tokens, logits or losses, of which the simulator computes none."""
        got, due = ours["results"], native["results"]
        pairs = [] if self.machine.simulated else zip(got, due, strict=False)
        if not all(math.isclose(a, b, rel_tol=tolerance) for a, b in pairs):
            raise BenchError(f"wrong answer: {got}, where native gave {due}")


def steps_of(name: str) -> int:
    """Only an engine has anything to learn."""
    return MEASURED + (SETTLING if name in ENGINES else 1)


def run_of(name: str, answer: Json) -> Run:
    """The last steps are the measured ones."""
    steps = answer["steps"]
    return Run(steps[-MEASURED:], steps[:-MEASURED] if name in ENGINES else ())


def judged(stage: Stage, report: Report, what: str, outcome: Outcome) -> Judge:
    """Shows the steps, and the targets that any workload has."""
    report.heading(f"{what}, on a card of {size_text(stage.card)}", stage.machine.label)
    judge = Judge(report, outcome, stage.card, prefix=f"{outcome.about}, ")
    judge.times()
    judge.everywhere()
    return judge


def generate(machine: Machine, report: Report) -> None:
    """A model of 1.5 cards decodes, then reads long prompts."""
    stage = Stage(machine, TORCH_THREAD)
    flags = stage.contestants(ACCELERATE)
    commands: dict[str, tuple[str, tuple[int, ...]]] = {"decode": ("decode", ())}
    commands |= {f"{tokens}-token prefill": ("prefill", (tokens,)) for tokens in PROMPTS}
    with stage.start(None, *flags.values()) as (native, *jobs):
        model = stage.load(native, HEADLINE_CARDS)
        answers = {what: native.ask(verb, 12, *rest) for what, (verb, rest) in commands.items()}
        native.close()
        # A step reads only its own tokens' rows of the input embedding.
        outcomes = {
            what: stage.outcome(what, answer, model["embedding_bytes"])
            for what, answer in answers.items()
        }
        for job, name in zip(jobs, flags, strict=True):
            with report.attempt(name):
                stage.load(job, HEADLINE_CARDS, stage.beside(PROMPTS[0]) * (name == ACCELERATE))
                for what, (verb, rest) in commands.items():
                    if name == ACCELERATE and rest == PROMPTS[-1:]:
                        size = int(HEADLINE_CARDS * stage.card)
                        job.ask("load", size, stage.width, stage.beside(PROMPTS[-1]))
                    answer = job.ask(verb, steps_of(name), *rest)
                    stage.check_results(answer, answers[what])
                    outcomes[what].runs[name] = run_of(name, answer)
                job.close()
            job.abandon()
    for what, outcome in outcomes.items():
        judge = judged(stage, report, f"{what} of a bf16 Llama of 1.5 cards", outcome)
        if what == "decode":
            near_bound(95)(judge)
        if what.startswith(f"{PROMPTS[-1]}-"):
            prefill(judge)
        if what == "decode" or what.startswith(f"{PROMPTS[-1]}-"):
            for engine in judge.engines:
                judge.gain(engine, ACCELERATE, 2)


def fit(machine: Machine, report: Report) -> None:
    """A native and a preloaded process take turns on a model that fits."""
    stage = Stage(machine)
    report.heading(f"a bf16 Llama of {size_text(stage.card // 2)} that fits", machine.label)
    with stage.start(None, [], small=False) as jobs:
        for job in jobs:
            stage.load(job, 0.5)
        for command, steps, tolerance in ("decode", 40, 0), ("train", 4, LOSS_TOLERANCE):
            with report.attempt(command):
                rounds = [[job.ask(command, steps) for job in jobs] for _ in range(FIT_ROUNDS + 1)]
                stage.check_results(rounds[0][1], rounds[0][0], tolerance)
                require_no_spill(jobs[1])
                speeds = [
                    100 * median(native["steps"]) / median(ours["steps"])
                    for native, ours in rounds[1:]
                ]
                report.figure(f"{command}, speed of native", speeds, "%", at_least(99))


def adamw(machine: Machine, report: Report, cards: float) -> None:
    """Weights, gradients and two moments, of a quarter of that size each."""
    stage = Stage(machine)
    # FSDP's optimizer runs on the CPU, which in model time would be free.
    peers = () if machine.simulated else (FSDP, FSDP_SAVING)
    flags = stage.contestants(*peers)
    with stage.start(None, *flags.values()) as (native, *jobs):
        stage.load(native, cards / 4)
        losses = native.ask("train", steps_of(MAPPED))
        native.close()
        outcome = stage.outcome("training", losses)
        for job, name in zip(jobs, flags, strict=True):
            with report.attempt(name):
                if name in peers:
                    job.receive()
                    job.ask("shard", int(cards / 4 * stage.card), stage.width)
                else:
                    stage.load(job, cards / 4)
                trained = job.ask("train", steps_of(name), int(name == FSDP_SAVING))
                stage.check_results(trained, losses, LOSS_TOLERANCE)
                outcome.runs[name] = run_of(name, trained)
                job.close()
            job.abandon()
    judge = judged(stage, report, f"AdamW on 512 tokens, {cards:g} cards", outcome)
    if cards == HEADLINE_CARDS:
        training(judge)
    if cards == HEADLINE_CARDS and peers:
        offload = min(peers, key=lambda name: judge.best([name]) or math.inf)
        for engine in judge.engines:
            judge.gain(engine, offload, 2)
