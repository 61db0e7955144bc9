"""PyTorch's jobs on models and sizes that the seed draws, under both engines and first-fit."""

from __future__ import annotations

from functools import partial

from contest import (
    ENGINES,
    FIRST_FIT,
    MANAGED,
    MAPPED,
    Options,
    Outcome,
    Run,
    outcome_by_peak,
    race,
)
from forks import TORCH_JOBS, Parent, Setup, torch_parent, torch_request
from machine import SIMULATED_CARDS, Json, Machine, size_text
from report import Report
from targets import Judge

# To settle, and to be measured.
ENGINE_STEPS, PEER_STEPS = (10, 6), (2, 2)
FLAGS = {MAPPED: (), MANAGED: ("--engine=managed",), FIRST_FIT: ("--policy=first-fit",)}


def contest(machine: Machine, parent: Parent, request: Json, card: int) -> Outcome:
    """The bound comes from the same job on a card that holds it."""
    setup = partial(Setup, has_slow_thread=not request["backward"])
    with parent.fork(request, setup(SIMULATED_CARDS * card)) as (_, steps):
        native = steps(sum(PEER_STEPS))[PEER_STEPS[0] :]
    seconds = [step.seconds for step in native]
    outcome = outcome_by_peak(machine, request["title"], seconds, native[-1].peak, card)

    def run(name: str) -> Run:
        settling, measured = PEER_STEPS if name == FIRST_FIT else ENGINE_STEPS
        with parent.fork(request, setup(card, flags=FLAGS[name])) as (_, steps):
            seconds = [step.seconds for step in steps(settling + measured)]
        return Run(seconds[settling:], seconds[:settling] if name in ENGINES else ())

    # Python keeps a core busy, so side by side they would starve each other's samplers.
    for name in FLAGS:
        race(machine, Options(), outcome, {name: partial(run, name)})
    return outcome


def run_all(machine: Machine, report: Report) -> None:
    """On half of the card, as PyTorch's other workloads are."""
    if not machine.simulated:
        report.skip("its jobs are forked, each onto a simulated card of its own")
        return
    half = machine.variant(machine.card // 2, machine.build)
    report.heading(f"models of transformers, on a card of {size_text(half.card)}", machine.label)
    with torch_parent(machine) as parent:
        for name in TORCH_JOBS:
            with report.attempt(name):
                outcome = contest(machine, parent, torch_request(half, name), half.card)
                judge = Judge(report, outcome, half.card, prefix=f"{outcome.about}, ")
                judge.times()
                judge.everywhere()
                for error in outcome.failures.values():
                    raise error
