"""Shows a contest's outcome, and holds it to the targets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

from contest import (
    ENGINES,
    FIRST_FIT,
    FRAMEWORKS,
    LEARNING_STEPS,
    MANAGED,
    MAPPED,
    SPLIT,
    TRANSPARENT,
    Outcome,
    earlier,
)
from machine import GIB
from report import Report, Target, at_least, at_most

HEADLINE_CARDS = 1.5
LARGE_CARD = 80 * GIB
BOUND_NAME = "the bound"


def floor_name(engine: str) -> str:
    """As the results have it."""
    return f"{engine}'s floor"


class Judge:
    """One outcome's figures. One whose contestant did not run is left out."""

    def __init__(self, report: Report, outcome: Outcome, card: int, prefix: str = "") -> None:
        self._report, self._prefix, self.outcome, self.card = report, prefix, outcome, card
        self.engines = [name for name in ENGINES if name in outcome.runs]

    def _figure(
        self, name: str, samples: Sequence[float], unit: str, target: Target | None = None
    ) -> None:
        self._report.figure(self._prefix + name, samples, unit, target)

    def best(self, names: Sequence[str]) -> float | None:
        """The least of their median steps."""
        runs = self.outcome.runs
        return min((median(runs[name].steps) for name in names if name in runs), default=None)

    def share(self, engine: str, what: str, seconds: float | None, target: Target | None) -> None:
        """The engine's speed, as a percentage of that of something which takes so long."""
        self._compare(f"{engine}, share of {what}", [engine], seconds, "%", target)

    def gain(self, engine: str, peer: str, times: float) -> None:
        """Where the peer is within twice the bound, the target is to come near the bound."""
        seconds = self.best([peer])
        is_near = seconds is not None and seconds <= 2 * self.outcome.bound
        target = None if is_near else at_least(times)
        self._compare(f"{engine}, speed of {peer}", [engine], seconds, "x", target)
        if is_near:
            self.share(engine, f"the bound, {peer} being near it", self.outcome.bound, at_least(90))

    def _compare(
        self,
        name: str,
        engines: Sequence[str],
        seconds: float | None,
        unit: str,
        target: Target | None,
    ) -> None:
        """The speed of the best of those engines. None of them can pass the lowest floor."""
        runs, floors = self.outcome.runs, self.outcome.floors
        steps = min((runs[each].steps for each in engines if each in runs), key=median, default=())
        if seconds is None or not steps:
            return
        scale = seconds * (100 if unit == "%" else 1)
        if target and all(each in floors for each in engines):
            target = replace(target, limit=scale / min(floors[each] for each in engines))
        self._figure(name, [scale / step for step in steps], unit, target)

    def times(self) -> None:
        """Each contestant's step."""
        times = {name: run.steps for name, run in self.outcome.runs.items()}
        times |= {BOUND_NAME: [self.outcome.bound], "a large card": [self.outcome.compute]}
        times |= {floor_name(name): [seconds] for name, seconds in self.outcome.floors.items()}
        for name, steps in times.items():
            self._figure(f"step, {name}", [1e3 * step for step in steps], "ms")

    def everywhere(self) -> None:
        """The targets for any workload at any size."""
        self.share(MAPPED, "a blind placement", self.outcome.blind, None)
        for engine in self.engines:
            run = self.outcome.runs[engine]
            self.share(engine, "its floor", self.outcome.floors.get(engine), None)
            self.share(engine, "the best transparent peer", self.best(TRANSPARENT), at_least(95))
            self.share(engine, "the earlier library", self.best([earlier(engine)]), at_least(95))
            if run.settling:
                early = [100 * median(run.steps) / run.settling[LEARNING_STEPS - 1]]
                name = f"{engine}, share of final speed at step {LEARNING_STEPS}"
                self._figure(name, early, "%", at_least(90))
            if run.sampler_share is not None:
                name = f"{engine}, the sampler's share of a core"
                self._figure(name, [100 * run.sampler_share], "%", at_most(5))
            if run.sampler_burst is not None:
                name = f"{engine}, the sampler's share in a burst"
                self._figure(name, [100 * run.sampler_burst], "%")
            if run.courier_share is not None:
                name = f"{engine}, staging's thread, share of a core"
                self._figure(name, [100 * run.courier_share], "%")
            if run.moves is not None:
                self._figure(f"{engine}, moves once settled", [run.moves], "", at_most(0))
        name = "the better engine, share of the best offload"
        self._compare(name, self.engines, self.best(FRAMEWORKS), "%", at_least(90))


Goal = Callable[[Judge], None]


def near_bound(percent: float) -> Goal:
    """Each engine reaches that share of the bound."""

    def goal(judge: Judge) -> None:
        for engine in judge.engines:
            judge.share(engine, BOUND_NAME, judge.outcome.bound, at_least(percent))

    return goal


def prefill(judge: Judge) -> None:
    """For weights that are reread 16 times. The mapped engine's copies do not overlap compute."""
    outcome = judge.outcome
    for engine in judge.engines:
        judge.gain(engine, SPLIT, 4)
    judge.share(MANAGED, BOUND_NAME, outcome.bound, at_least(80))
    target = at_least(70) if judge.card >= LARGE_CARD else None
    judge.share(MAPPED, "compute plus transfer", outcome.compute + outcome.transfer, target)


def training(judge: Judge) -> None:
    """PyTorch's own offload needs a GPU, and is in torch-adamw."""
    for engine in judge.engines:
        judge.gain(engine, FIRST_FIT, 2)
