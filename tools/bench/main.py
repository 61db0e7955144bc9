"""Shows vrampool's speed and memory beside its targets."""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import managed
import overhead
import pytorch
import sweeps
from machine import (
    GIB,
    MIB,
    SMALLEST_CARD,
    BenchError,
    Build,
    Machine,
    add_machine_arguments,
    size_text,
)
from report import Report, at_least
from sweeps import decode, hot, layers, odd_layers

Workload = Callable[[Machine, Report], None]
CLIENTS = Path(__file__).resolve().parents[2] / ".deps/clients/bin/python"
BOUND = at_least(90)


def part(machine: Machine, divisor: int) -> int:
    """A smaller card for the workloads that pin the most, which on a GPU takes 0.5 s a GiB."""
    return max(machine.card // divisor, min(machine.card, 2 * GIB))


WORKLOADS: dict[str, Workload] = {
    "link": sweeps.link,
    "fit": sweeps.fit,
    "launch-fitting": lambda m, r: overhead.launch(m, r, spilled=False),
    "launch-spilled": lambda m, r: overhead.launch(m, r, spilled=True),
    "memory": overhead.memory,
    "decode-layers": lambda m, r: decode(m, r, m.card, layers(1.5 * m.card, 48), BOUND),
    "decode-one-buffer": lambda m, r: decode(
        m, r, part(m, 4), layers(1.5 * part(m, 4), 48, one_buffer=True), BOUND
    ),
    "decode-odd-sizes": lambda m, r: decode(m, r, part(m, 2), odd_layers(1.5 * part(m, 2)), BOUND),
    "decode-1.1": lambda m, r: decode(m, r, m.card, layers(1.1 * m.card, 35), None),
    "decode-2.3": lambda m, r: decode(m, r, part(m, 4), layers(2.3 * part(m, 4), 37), BOUND),
    "hot-buffers": lambda m, r: hot(m, r, m.card, one_buffer=False),
    "hot-one-buffer": lambda m, r: hot(m, r, part(m, 4), one_buffer=True),
    "spike": lambda m, r: sweeps.spike(m, r, part(m, 2)),
    "managed-loop-1.5": lambda m, r: managed.loop(m, r, 1.5, BOUND, None),
    "managed-loop-1.25": lambda m, r: managed.loop(m, r, 1.25, None, at_least(10)),
    "managed-hot": managed.hot,
    "managed-kv": managed.kv,
    "managed-experts": managed.experts,
    "managed-fit": managed.fit,
    "managed-probing": managed.probing,
    "torch-generate": pytorch.generate,
    "torch-fit": pytorch.fit,
    "torch-adamw": pytorch.adamw,
}


def card_size(text: str) -> int:
    """Parses --card."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MG])(?:i?B)?", text, re.IGNORECASE)
    size = int(float(match[1]) * (GIB if match[2] in "Gg" else MIB)) if match else 0
    if size == 0 or size % SMALLEST_CARD:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a multiple of {size_text(SMALLEST_CARD)}, such as 512M or 4G"
        )
    return size


def readable(text: str) -> Path:
    """Parses --trace, so that a wrong path shows before the other workloads have run."""
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file")
    return Path(text)


def named(name: str) -> list[str]:
    """Parses a NAME: one workload, or the group that it begins."""
    names = [known for known in WORKLOADS if f"{known}-".startswith(f"{name}-")]
    if not names:
        raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(WORKLOADS)}")
    return names


def parse_arguments() -> argparse.Namespace:
    """Reads the command line."""
    parser = argparse.ArgumentParser(
        prog="tools/bench/run",
        description=__doc__,
        epilog=f"workloads: {', '.join(WORKLOADS)}",
        allow_abbrev=False,
    )
    add_machine_arguments(parser)
    option = parser.add_argument
    option("--card", type=card_size, metavar="SIZE", help="the card's size; 8G by default")
    option("--results", type=Path, metavar="FILE", help="append each figure as a line of JSON")
    option("--python", metavar="PATH", help="a Python with torch, transformers and accelerate")
    option("--managed", action="store_true", help="let the managed workloads run on a real GPU")
    option("--trace", type=readable, metavar="FILE", help="a Mooncake trace, for managed-kv")
    option("--seed", type=int, default=1, metavar="N", help="varies the managed workloads")
    option(
        "names", nargs="*", type=named, metavar="NAME", help="a workload, or a group like decode"
    )
    return parser.parse_args()


def why_not_torch(machine: Machine) -> str:
    """What keeps the PyTorch workloads from running, if anything."""
    if machine.simulated:
        return "it needs a GPU"
    probe = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"
    command = [machine.python, "-c", probe, "torch", "transformers", "accelerate"]
    if subprocess.run(command, check=False).returncode:
        return f"{machine.python} lacks torch, transformers or accelerate (see --python)"
    return ""


def run(machine: Machine, report: Report, name: str) -> None:
    """Runs one workload, and leaves the machine fit for the next whatever happens."""
    report.begin(name)
    if name.startswith("torch-") and (reason := why_not_torch(machine)):
        report.skip(reason)
        return
    if name.startswith("managed-") and not machine.allows_managed:
        report.skip("it allocates managed memory, which on a GPU needs --managed")
        return
    failures = len(report.failed)
    with report.attempt():
        WORKLOADS[name](machine, report)
    if len(report.failed) > failures:
        machine.close_baseline()


def main() -> int:
    """Fails on a wrong answer or a crash. A missed target is only shown."""
    arguments = parse_arguments()
    start = time.monotonic()
    machine = Machine(Build(arguments.build), simulate=arguments.simulate, card=arguments.card)
    machine.python = arguments.python or (str(CLIENTS) if CLIENTS.exists() else sys.executable)
    machine.managed_on_gpu = arguments.managed
    machine.trace, machine.seed = arguments.trace, arguments.seed
    print(machine.describe(), end="\n\n")
    report = Report(arguments.results)
    chosen = {name for names in arguments.names for name in names} or set(WORKLOADS)
    try:
        for name in filter(chosen.__contains__, WORKLOADS):
            run(machine, report, name)
    finally:
        machine.close_baseline()
    report.finish()
    print(f"took {time.monotonic() - start:.0f} s")
    return 1 if report.failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchError, OSError) as error:
        sys.exit(f"tools/bench/run: {error}")
