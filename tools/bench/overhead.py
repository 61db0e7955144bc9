"""What the library itself costs in CPU time and host memory, over a driver that does nothing."""

from __future__ import annotations

import re
from pathlib import Path

from machine import KIB, MIB, BenchError, Job, Machine
from report import Report, at_most

DRIVER = "tools/bench/null"
ALLOCATIONS = 100_000
ALLOCATION_MIB = 2
ROUNDS = 5
PARAMETER_BYTES = 32, 500, 4096


def label() -> str:
    """Where these figures come from, whether or not there is a GPU."""
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"measured on {model[1] if model else 'an unknown CPU'}, null driver"


def spilling(allocations: int) -> list[str]:
    """Flags under which three fifths of the allocations are off the card."""
    total = allocations * ALLOCATION_MIB
    return [f"--hbm={total * 2 // 5}M", f"--tiers=host={total}M"]


def check_spill(job: Job, *, expected: bool) -> None:
    """Makes sure that the path which was timed is the one that is named."""
    if any("spill" in line for line in job.messages()) != expected:
        raise BenchError("the job did not spill" if expected else "a job that fits has spilled")


def launch(machine: Machine, report: Report, *, spilled: bool) -> None:
    """CPU time that the launching thread spends beyond what a native process's does."""
    state = "spilled" if spilled else "all on the card"
    report.heading(f"time added to a launch, {ALLOCATIONS:,} allocations, {state}", label())
    flags = spilling(ALLOCATIONS) if spilled else []
    with (
        machine.build.start(driver=DRIVER) as native,
        machine.build.start(flags, driver=DRIVER, logged=False) as ours,
    ):
        costs = [job.ask("hold", ALLOCATIONS)["seconds"] for job in (native, ours)]
        check_spill(ours, expected=spilled)
        background = []
        for size in PARAMETER_BYTES:
            for threads in 1, 8:
                added = []
                for _ in range(ROUNDS):
                    without = native.ask("launches", size, threads, 20)
                    within = ours.ask("launches", size, threads, 60)
                    added.append((within["seconds"] - without["seconds"]) * 1e9)
                    background.append(100 * (within["other_cores"] - without["other_cores"]))
                name = f"{size} B of parameters, {threads} thread{'s' * (threads > 1)}"
                report.figure(name, added, "ns", at_most(300 if spilled else 30))
        if spilled:
            report.figure("the sampler's share of a core", background, "%")
        report.figure("time added to an allocation", [(costs[1] - costs[0]) * 1e9], "ns")


def anonymous_bytes(job: Job) -> int:
    """The job's resident memory that no file backs."""
    maps = Path(f"/proc/{job.process.pid}/smaps").read_text()
    return KIB * sum(map(int, re.findall(r"^Anonymous:\s*(\d+)", maps, re.MULTILINE)))


def peak_while_launching(job: Job, allocations: int) -> int:
    """Sampled all along, as the planner's scratch memory may come and go."""
    job.ask("hold", allocations)
    peak = anonymous_bytes(job)
    job.send("launches", PARAMETER_BYTES[0], 8, 300)
    while not job.is_answering(0.005):
        peak = max(peak, anonymous_bytes(job))
    job.receive()
    return peak


def memory(machine: Machine, report: Report) -> None:
    """Each allocation here is one chunk, and the two together are allowed 256 bytes."""
    report.heading("the library's own host memory, spilled and launching", label())
    for allocations in 1000, ALLOCATIONS:
        with machine.build.start(driver=DRIVER) as native:
            without = peak_while_launching(native, allocations)
        with machine.build.start(spilling(allocations), driver=DRIVER, logged=False) as ours:
            added = peak_while_launching(ours, allocations) - without
            check_spill(ours, expected=True)
        target = at_most(16 + 256 * allocations / MIB)
        report.figure(f"{allocations:,} allocations", [added / MIB], "MiB", target)
