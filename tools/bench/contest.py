"""Runs one description of a workload under each engine and each peer, and works out its bound."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import mean, median

import access
import floor
import managed
import peers
import rent
import replay
from access import Script
from layout import Layout, encode, lay_out
from machine import MIB, BenchError, Job, Machine
from program import WORD, Program, live_bytes
from sweeps import Data, native_seconds

MAPPED, MANAGED = ENGINES = "mapped", "managed"
FIRST_FIT, PAGING = TRANSPARENT = "first-fit", "plain paging"
SPLIT, OFFLOAD = MODELS = "static split", "layer offload"
CONTESTANTS = *ENGINES, *TRANSPARENT, *MODELS
ACCELERATE, FSDP, FSDP_SAVING = "accelerate", "FSDP offload", "FSDP and saved tensors"
FRAMEWORKS = *MODELS, ACCELERATE, FSDP, FSDP_SAVING

# An engine settles, and is then measured, for at least so many steps and about so much wall time.
SETTLING, MEASURED, MOST_STEPS = (10, 1.0), (6, 0.5), 100
LEARNING_STEPS = 5
# The sampler may spend at once what it has saved. Above this share it is doing so, and its mean is
# taken over that many seconds, bursts included.
BURSTING, BURST_WINDOW = 1 / 32, 4.0
# A peer learns nothing, so it needs only to reach its steady state.
PEER_STEPS = 3
# A script's steps differ, so each sample is the mean of a batch.
SCRIPT_SETTLING, SCRIPT_BATCH, SCRIPT_BATCHES = 200, 40, 5
SCRIPT_STEPS = SCRIPT_SETTLING + SCRIPT_BATCH * SCRIPT_BATCHES


@dataclass(frozen=True)
class Options:
    """What the command line says of every contest."""

    contestants: Sequence[str] = CONTESTANTS
    earlier: Path | None = None
    resnet: Path | None = None


@dataclass(frozen=True)
class Run:
    """One contestant's steps, in seconds, once its answer has been checked."""

    steps: Sequence[float]
    settling: Sequence[float] = ()
    sampler_share: float | None = None
    sampler_burst: float | None = None
    courier_share: float | None = None
    moves: int | None = None


@dataclass
class Outcome:
    """Seconds for a step. `transfer` is the link's time for the bytes beyond the card."""

    about: str
    compute: float
    transfer: float
    bound: float
    floors: dict[str, float] = field(default_factory=dict)
    runs: dict[str, Run] = field(default_factory=dict)
    failures: dict[str, BenchError] = field(default_factory=dict)
    blind: float | None = None  # what to expect of a placement that cannot see what a step reads


def outcome_by_peak(
    machine: Machine, about: str, native: Sequence[float], peak: int, card: int
) -> Outcome:
    """From a native job's steps, and the peak of the live bytes that they use."""
    compute, transfer = median(native), machine.bound(peak, card, 0)
    return Outcome(about, compute, transfer, max(compute, transfer))


def earlier(engine: str) -> str:
    """The name of that engine in the earlier library."""
    return f"earlier {engine}"


def engine_jobs(machine: Machine, options: Options) -> dict[str, Callable[[], Job]]:
    """How to start each engine that may run here, in this library and in the earlier one."""
    libraries = [(machine, ENGINES)]
    if options.earlier:
        old = machine.variant(machine.card, replace(machine.build, library=options.earlier))
        libraries.append((old, (earlier(MAPPED), earlier(MANAGED))))
    jobs: dict[str, Callable[[], Job]] = {}
    for each, (mapped_name, managed_name) in libraries:
        if MAPPED in options.contestants:
            jobs[mapped_name] = partial(each.cramped, each.card)
        if MANAGED in options.contestants and each.allows_managed:
            jobs[managed_name] = partial(each.managed, "auto")
    return jobs


def transparent_jobs(machine: Machine) -> dict[str, Callable[[], Job]]:
    """How to start each peer that needs no change to the program."""
    jobs: dict[str, Callable[[], Job]] = {
        FIRST_FIT: partial(machine.cramped, machine.card, "--policy=first-fit")
    }
    if machine.simulated:
        jobs[PAGING] = partial(machine.managed, "none")
    return jobs


def race(
    machine: Machine, options: Options, outcome: Outcome, entries: Mapping[str, Callable[[], Run]]
) -> Outcome:
    """Simulated jobs have a clock and a card each, and mostly rest, so they run all at once."""
    with ThreadPoolExecutor(len(entries) + 1 if machine.simulated else 1) as pool:
        futures = {
            name: pool.submit(entry)
            for name, entry in entries.items()
            if name in options.contestants or name not in CONTESTANTS
        }
    for name, future in futures.items():
        try:
            outcome.runs[name] = future.result()
        except BenchError as error:
            outcome.failures[name] = error
    return outcome


def watched(job: Job, measure: Callable[[], Sequence[float]], *, logs: bool) -> Run:
    """The steps, and what the library did meanwhile."""
    moves = job.moves() if logs else 0
    start, cpu, courier = time.monotonic(), job.sampler_seconds(), job.courier_seconds()

    def share() -> float:
        return (job.sampler_seconds() - cpu) / (time.monotonic() - start)

    steps = measure()
    first = share()
    staging = (job.courier_seconds() - courier) / (time.monotonic() - start)
    moved = job.moves() - moves if logs else None
    run = Run(steps, sampler_share=first, courier_share=staging or None, moves=moved)
    if first <= BURSTING or time.monotonic() - start >= BURST_WINDOW:
        return run
    while time.monotonic() - start < BURST_WINDOW:
        measure()
    return replace(run, sampler_share=share(), sampler_burst=first)


class Performer:
    """A job that has loaded a program."""

    def __init__(self, job: Job, layout: Layout) -> None:
        self._job, self._layout, self._done = job, layout, 0
        for routine in layout.routines:
            payload = encode(routine)
            job.send("routine", len(payload) // WORD, payload=payload)
            job.receive()
        self._play([0])

    def _play(self, order: Sequence[int]) -> list[float]:
        self._job.send("play", len(order), payload=encode([order]))
        laps: list[float] = self._job.receive()["steps"]
        return laps

    def phases(self, count: int) -> list[list[float]]:
        """The seconds of each phase in each of the next steps."""
        width = len(self._layout.steps[-1])
        laps = self._play(self._layout.order(self._done, count))
        self._done += count
        return [laps[start : start + width] for start in range(0, len(laps), width)]

    def steps(self, count: int) -> list[float]:
        """The seconds of each of the next steps."""
        return list(map(sum, self.phases(count)))

    def steady(self) -> list[list[float]]:
        """A few steps after the last one that allocates."""
        self.phases(len(self._layout.steps) - 1 or 1)
        return self.phases(PEER_STEPS)

    def check(self) -> None:
        """Reads all that is kept once more, since cold data may have moved, and checks the sum."""
        self._play([len(self._layout.routines) - 1])
        self._job.ask("verdict")


def steady_phases(start: Callable[[], Job], layout: Layout) -> list[list[float]]:
    """Runs a contestant to which wall time is nothing."""
    with start() as job:
        performer = Performer(job, layout)
        phases = performer.steady()
        performer.check()
    return phases


def engine_floors(machine: Machine, layout: Layout, options: Options) -> dict[str, float]:
    """For each engine that runs, from the best rates that a native job gets just now."""
    engines = set(engine_jobs(machine, options))
    if not engines:
        return {}
    probed = min(machine.card // 2, 512 * MIB)
    kinds = machine.baseline.ask("copies", probed).values()
    copies = {
        name: max(kind[name] for kind in kinds) for name in ("update", "one_way", "both_ways")
    }
    rates = floor.Rates(max(machine.link_rates), **copies)
    models = {MAPPED: (rates.gated, rent.gated(rates))} if MAPPED in engines else {}
    if MANAGED in engines:
        rates = replace(rates, **machine.baseline.ask("prefetches", probed))
        models[MANAGED] = rates.overlapped, rent.overlapped(rates)
    hbm_rate = machine.card / native_seconds(machine, Data([machine.card]))
    step = list(floor.launches(layout, hbm_rate))
    spans = floor.stretches(step, machine.card)
    return {
        name: max(floor.floor(spans, least), rent.floor(step, machine.card, fares))
        for name, (least, fares) in models.items()
    }


def run_program(machine: Machine, program: Program, options: Options) -> Outcome:
    """The bound is the sum of each phase's, since the job waits between them."""
    layout = lay_out(program)
    compute = list(map(median, zip(*steady_phases(machine.roomy, layout), strict=True)))
    beyond = [max(0, max(live_bytes(phase)) - machine.card) for phase in program.step]
    transfer = [size / median(machine.link_rates) for size in beyond]
    bound = sum(map(max, compute, transfer))
    settling, measured = (
        max(steps, min(MOST_STEPS, math.ceil(seconds / bound)))
        for steps, seconds in (SETTLING, MEASURED)
    )

    def engine(start: Callable[[], Job]) -> Run:
        with start() as job:
            performer = Performer(job, layout)
            first = performer.steps(settling)
            measure = partial(performer.steps, measured)
            run = watched(job, measure, logs=machine.build.logs)
            performer.check()
        return replace(run, settling=first)

    def peer(start: Callable[[], Job], make: Callable[[], Layout] = lambda: layout) -> Run:
        return Run(list(map(sum, steady_phases(start, make()))))

    entries = {name: partial(engine, job) for name, job in engine_jobs(machine, options).items()}
    entries |= {name: partial(peer, job) for name, job in transparent_jobs(machine).items()}
    if machine.simulated:
        split = partial(peers.static_split, layout, machine.card)
        offload = partial(peers.layer_offload, program, layout, machine.card)
        entries[SPLIT] = partial(peer, partial(machine.unaided, machine.card), split)
        entries[OFFLOAD] = partial(peer, machine.roomy, offload)
    floors = {
        name: max(least, sum(compute))
        for name, least in engine_floors(machine, layout, options).items()
    }
    outcome = Outcome(program.about, sum(compute), sum(transfer), bound, floors)
    return race(machine, options, outcome, entries)


def run_script(machine: Machine, script: Script, options: Options) -> Outcome:
    """The bound is the offline optimum. No layer offload runs: it would copy unread blocks too."""
    steps = script.between(SCRIPT_SETTLING, SCRIPT_STEPS - SCRIPT_SETTLING)
    room = machine.card // script.row_bytes
    starts = range(SCRIPT_SETTLING, SCRIPT_STEPS, SCRIPT_BATCH)

    def engine(start: Callable[[], Job]) -> Run:
        with replay.playing(start(), script) as player:

            def batches(firsts: range) -> list[float]:
                return [player.for_up_to(first, SCRIPT_BATCH, 100).seconds for first in firsts]

            batches(range(0, SCRIPT_SETTLING, SCRIPT_BATCH))
            return watched(player.job, partial(batches, starts), logs=False)

    def peer(start: Callable[[], Job]) -> Run:
        with replay.playing(start(), script) as player:
            player.flat_out(0, SCRIPT_SETTLING)
            return Run([player.flat_out(first, SCRIPT_BATCH) for first in starts])

    def split() -> Run:
        spared = replay.launches_spared(machine, script)
        with replay.split(machine, script, steps, access.best_split(steps, script.rows, room)) as p:
            batches = [p.flat_out(first - SCRIPT_SETTLING, SCRIPT_BATCH) for first in starts]
        return Run([seconds + spared for seconds in batches])

    entries = {name: partial(engine, job) for name, job in engine_jobs(machine, options).items()}
    entries |= {name: partial(peer, job) for name, job in transparent_jobs(machine).items()}
    if machine.simulated:
        entries[SPLIT] = partial(split)
    misses = access.fewest_misses(steps, room)
    blind_misses = sum(map(len, steps)) * max(0, script.rows - room) // script.rows
    outcome = Outcome(
        f"{script.rows} rows, of which a step reads {mean(map(len, steps)):.0f}",
        managed.bound(machine, script, steps, 0),
        misses * script.row_bytes / median(machine.link_rates) / len(steps),
        managed.bound(machine, script, steps, misses),
        blind=managed.bound(machine, script, steps, blind_misses),
    )
    return race(machine, options, outcome, entries)
