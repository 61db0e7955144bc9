"""Runs one job that is larger than the card, first without vrampool and then with it."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from statistics import median

from machine import GIB, BenchError, Build, Job, Machine, add_machine_arguments, size_text
from sweeps import Data, layers, loop, native_seconds

STEPS = 10


def run_without(machine: Machine, card: int, data: Data) -> None:
    """Expects the driver's out-of-memory error."""
    if machine.simulated:
        print("\n1. Without vrampool")
    else:
        print("\n1. Without vrampool's help (--engine=off, which only enforces the card's size)")
    try:
        with machine.unaided(card) as job:
            data.allocate(job)
    except BenchError as error:
        if "CUDA_ERROR_OUT_OF_MEMORY" not in str(error):
            raise
        print("   Out of memory: cuMemAlloc gave CUDA_ERROR_OUT_OF_MEMORY.")
    else:
        raise BenchError("the job should have run out of memory, and did not")


def placement(job: Job) -> Counter[str]:
    """Bytes in each tier, from each allocation's latest line in the log."""
    latest = {event["id"]: event for event in job.events() if "placement" in event}
    tiers: Counter[str] = Counter()
    for event in latest.values():
        tiers.update(event["placement"])
    return tiers


def run_with(machine: Machine, card: int, data: Data) -> None:
    """Runs the same program to its end."""
    bound = machine.bound(sum(data.sizes), card, native_seconds(machine, data))
    machine.close_baseline()
    cap = "" if machine.simulated else f" --hbm='{size_text(card)}'"
    print(f"\n2. With vrampool (vrampool run{cap} -- JOB)", flush=True)
    with machine.cramped(card) as job:
        data.allocate(job)
        step = median(loop(job, data.everything, STEPS))
        tiers = placement(job)
        checked = job.ask("finish")["checked"]
        for line in job.messages():
            print(f"   {line}")
    where = ", ".join(f"{size_text(size)} in {tier}" for tier, size in tiers.most_common())
    print(f"   Answer: right. All {checked} checksums match after {STEPS} steps.")
    print(f"   Memory: {where}, says the placement log.")
    print(
        f"   Speed:  {step * 1e3:.1f} ms a step, {bound / step:.0%} of the best that a link of "
        f"{median(machine.link_rates) / 1e9:.0f} GB/s allows ({machine.label})."
    )


def main() -> None:
    """Runs both halves, and says what to try next."""
    parser = argparse.ArgumentParser(prog="tools/demo", description=__doc__, allow_abbrev=False)
    add_machine_arguments(parser)
    arguments = parser.parse_args()
    machine = Machine(Build(arguments.build), simulate=arguments.simulate)
    card = min(machine.card, 4 * GIB)
    data = layers(1.5 * card, 48)
    print(machine.describe())
    size = size_text(card) if machine.simulated else f"{size_text(card)}, set by --hbm"
    print(f"The job reads {data} each step. The card holds {size}.", flush=True)
    run_without(machine, card, data)
    run_with(machine, card, data)
    launcher = arguments.build / "tools/cli/vrampool"
    simulate = " --simulate" if machine.simulated else ""
    print(f"\nFor your own job: {launcher} run{simulate} --log=placement.jsonl -- python job.py")
    print("For more figures: tools/bench/run")


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"tools/demo: {error}")
