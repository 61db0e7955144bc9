"""Holds the report's predictions against runs with the change that each one is about."""

from __future__ import annotations

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import llama
import sweeps
from contest import Performer
from forks import TORCH_JOBS, Parent, Setup, cards_of, torch_parent, torch_request
from layout import Layout, lay_out
from machine import BenchError, Json, Machine, size_text
from program import Program
from report import Report, at_least, at_most

MOST_OFF, RERUNS = 15, 2
WITHIN = at_most(MOST_OFF)
SETTLING, MEASURED = 16, 8
TIMED_SAMPLES, MOST_SECONDS, SAME_STEP = 10, 30, 0.03
PROGRAMS: dict[str, Callable[[int, float], Program]] = {
    "decode": llama.serve(1),
    "prefill-512": llama.serve(512),
    "prefill-4096": llama.serve(4096),
    "turns": llama.serve(llama.TURN_PROMPT, *[1] * llama.TURN_TOKENS),
    "adamw": llama.train,
    "odd-sizes": sweeps.odd_loop,
    "one-buffer": sweeps.equal_loop(48, one_buffer=True),
}

# A running job is its log, and a way to get the seconds of so many more steps.
Running = tuple[Path, Callable[[int], list[float]]]
Start = Callable[[Setup], AbstractContextManager[Running]]
Run = Callable[[], tuple[float, Json]]


@contextmanager
def start_program(machine: Machine, layout: Layout, setup: Setup) -> Iterator[Running]:
    """One of the benchmark's own workloads, whose sums are checked at the end."""
    with machine.build.start(["--simulate"], settings=setup.settings()) as job:
        performer = Performer(job, layout)
        yield job.log, performer.steps
        performer.check()


@contextmanager
def start_torch(parent: Parent, request: Json, setup: Setup) -> Iterator[Running]:
    """One of PyTorch's jobs."""
    with parent.fork(request, setup) as (log, steps):
        yield log, lambda count: [step.seconds for step in steps(count)]


def has_learnt(log: Path) -> bool:
    """Whether enough of the log's last samples timed a whole step, with its forecast if any."""
    samples = [json.loads(line) for line in log.read_text().split("\n")[:-1] if '"step":' in line]
    last = samples[-1]["step"] if samples else {}
    whole = [each for each in samples if 2 * each["step"]["launches"] > last["launches"]]
    return sum("forecast" in each or not last["rereading"] for each in whole) >= TIMED_SAMPLES


def settle(machine: Machine, start: Start, setup: Setup, *, fits: bool) -> tuple[float, Json]:
    """A settled step's seconds, and the advice from its log.

    The library learns by the wall clock, so on a busy machine that takes more steps.
    """
    with start(setup) as (log, steps):
        steps(SETTLING)
        deadline = time.monotonic() + MOST_SECONDS
        recent: list[float] = []
        while time.monotonic() < deadline:
            recent = [*recent[-2:], median(steps(MEASURED))]
            is_even = len(recent) > 2 and max(recent) <= (1 + SAME_STEP) * min(recent)
            if fits or (is_even and has_learnt(log)):
                break
        command = [machine.build.file("tools/cli/vrampool"), "report", "--json", str(log)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BenchError(f"the report failed: {done.stderr}")
    return median(recent), json.loads(done.stdout)["processes"][0]["advice"]


def percent_off(predicted: float, actual: float) -> float:
    """As a share of what ran."""
    return 100 * abs(predicted / actual - 1)


def compare(report: Report, title: str, predicted: Json, actual: float, again: Run | None) -> None:
    """A prediction must be within 15%, and one that is withheld is a miss.

    A miss stands. Reruns only show whether it is the prediction or the run that was off.
    """
    step, ran = predicted["step"], f"ran {actual * 1e3:.4g} ms"
    if not step:
        report.figure(f"{title}: unknown, {ran}", [], "", WITHIN)
        return
    error = percent_off(step, actual)
    report.figure(f"{title}: {step * 1e3:.4g}, {ran}", [error], "% off", WITHIN)
    if not again or error <= MOST_OFF:
        return
    for _ in range(RERUNS):
        seconds, _advice = again()
        rerun = f"{title}, a rerun took {seconds * 1e3:.4g} ms"
        report.figure(rerun, [percent_off(step, seconds)], "% off")


def check(machine: Machine, report: Report, title: str, start: Start) -> None:
    """Runs one workload, and then with each remedy. The managed run predicts the first in turn."""
    setup = Setup(machine.card)
    first = partial(settle, machine, start, setup, fits=False)
    seconds, advice = first()
    compare(report, f"{title}, the step as it is", advice, seconds, None)
    changes = {
        each["key"]: partial(settle, machine, start, setup.after(each), fits=each["key"] == "fit")
        for each in advice["remedies"]
    }
    with ThreadPoolExecutor(len(changes) + 1) as pool:
        runs = {key: pool.submit(run) for key, run in changes.items()}
    for remedy in advice["remedies"]:
        key = remedy["key"]
        with report.attempt(f"{title}, {key}"):
            actual, its_advice = runs[key].result()
            compare(report, f"{title}, {key}", remedy, actual, changes[key])
            if not remedy["outlook"]:
                report.figure(f"{title}, {key}, as advised", [seconds / actual], "x", at_least(1))
            for back in its_advice["remedies"] if key == "engine" else []:
                if back["key"] == "engine":
                    compare(report, f"{title}, managed to mapped", back, seconds, first)
                elif back["key"] == "fit":
                    fitting, _advice = runs["fit"].result()
                    compare(report, f"{title}, managed to fit", back, fitting, changes["fit"])


def begin(machine: Machine, report: Report) -> bool:
    """Returns whether it can run."""
    if machine.simulated:
        report.heading(f"predicted steps, from a card of {size_text(machine.card)}", machine.label)
    else:
        report.skip("it needs cards of several sizes, so the simulator")
    return machine.simulated


def predictions(machine: Machine, report: Report) -> None:
    """For the benchmark's own workloads."""
    for name in PROGRAMS if begin(machine, report) else ():
        with report.attempt(name):
            cards = cards_of(machine, name)
            layout = lay_out(PROGRAMS[name](machine.card, cards))
            check(machine, report, f"{name} x {cards:g}", partial(start_program, machine, layout))


def torch_predictions(machine: Machine, report: Report) -> None:
    """For real PyTorch, with the models of transformers."""
    if not begin(machine, report):
        return
    with torch_parent(machine) as parent:
        for name in TORCH_JOBS:
            with report.attempt(name):
                request = torch_request(machine, name)
                check(machine, report, request["title"], partial(start_torch, parent, request))
