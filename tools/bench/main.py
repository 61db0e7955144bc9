"""Shows vrampool's speed and memory beside its targets."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import advice
import allocators
import embedding
import endurance
import grid
import ledger
import logs
import managed
import overhead
import pytorch
import status
import stores
import summary
import sweeps
import switching
import tiers
import torch_grid
from contest import CONTESTANTS, Options
from machine import (
    GIB,
    LARGEST_WORKLOAD_CARDS,
    MIB,
    SMALLEST_CARD,
    BenchError,
    Build,
    Machine,
    add_machine_arguments,
    size_text,
)
from report import Report, at_least
from sweeps import hot

Item = TypeVar("Item")
Workload = Callable[[Machine, Report], None]
CLIENTS = Path(__file__).resolve().parents[2] / ".deps/clients/bin/python"
BOUND = at_least(90)


WORKLOADS: dict[str, Workload] = {
    "link": sweeps.link,
    "fit": sweeps.fit,
    "allocators-fit": allocators.fit,
    "allocators-spilled": allocators.spilled,
    "allocators-calls": allocators.calls,
    "allocators-sharing": allocators.sharing,
    "allocators-overhead": allocators.overhead,
    "launch-fitting": lambda m, r: overhead.launch(m, r, spilled=False),
    "launch-spilled": lambda m, r: overhead.launch(m, r, spilled=True),
    "memory": overhead.memory,
    "endurance": endurance.both,
    "ledger": ledger.run,
    "status": status.run,
    "store-directory": stores.directory,
    "store-redis": stores.redis,
    "report-reading": logs.reading,
    "report-logging": logs.logging,
    "report-advice": advice.predictions,
    "load": sweeps.load,
    "hot-buffers": lambda m, r: hot(m, r, m.card, one_buffer=False),
    "hot-one-buffer": lambda m, r: hot(m, r, m.part(4), one_buffer=True),
    "managed-loop-1.5": lambda m, r: managed.loop(m, r, 1.5, BOUND, None),
    "managed-loop-1.25": lambda m, r: managed.loop(m, r, 1.25, None, at_least(10)),
    "managed-hot": managed.hot,
    "managed-kv": managed.kv,
    "managed-hidden-kv": lambda m, r: managed.kv(m, r, hidden=True),
    "managed-experts": managed.experts,
    "managed-graph-experts": lambda m, r: managed.experts(m, r, graph=True),
    "managed-hidden-experts": lambda m, r: managed.experts(m, r, hidden=True),
    "managed-fit": managed.fit,
    "managed-probing": managed.probing,
    "switching": switching.run,
    "tiers-decode": tiers.decode,
    "tiers-skewed": tiers.skewed,
    "torch-generate": pytorch.generate,
    "torch-embedding": embedding.run,
    "torch-fit": pytorch.fit,
    "torch-models": torch_grid.run_all,
    "torch-advice": advice.torch_predictions,
    "torch-adamw-1.5": lambda m, r: pytorch.adamw(m, r, 1.5),
    "torch-adamw-2": lambda m, r: pytorch.adamw(m, r, 2),
}
NAMES = [*WORKLOADS, *grid.FAMILIES]


def card_size(text: str) -> int:
    """Parses --card."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MG])(?:i?B)?", text, re.IGNORECASE)
    size = int(float(match[1]) * (GIB if match[2] in "Gg" else MIB)) if match else 0
    if size == 0 or size % SMALLEST_CARD:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a multiple of {size_text(SMALLEST_CARD)}, such as 512M or 4G"
        )
    return size


def listed(parse: Callable[[str], Item]) -> Callable[[str], list[Item]]:
    """Makes a parser of values that commas separate."""
    return lambda text: [parse(item) for item in text.split(",")]


def number_in(low: float, high: float) -> Callable[[str], float]:
    """Makes a parser of a number in that range."""

    def parse(text: str) -> float:
        if not re.fullmatch(r"\d+(\.\d+)?", text) or not low <= float(text) <= high:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low} to {high}")
        return float(text)

    return parse


def contestant(text: str) -> str:
    """Parses --only."""
    names = {name.split()[-1]: name for name in CONTESTANTS}
    if text not in names:
        raise argparse.ArgumentTypeError(f"{text!r} is none of {', '.join(names)}")
    return names[text]


def library(text: str) -> Path:
    """Parses --earlier. The loader would skip a library that it cannot use, and run the job."""
    path = readable(text).resolve()
    if re.search(r"[\s:]", str(path)):
        raise argparse.ArgumentTypeError(f"{str(path)!r} has a space or a colon")
    if b"VRAMPOOL_" not in path.read_bytes() or not path.read_bytes().startswith(b"\x7fELF"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a libvrampool.so")
    return path


def readable(text: str) -> Path:
    """Parses a path, so that a wrong one shows before the other workloads have run."""
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file")
    return Path(text)


def creatable(text: str) -> Path:
    """Parses the path of a file that is written only at the end."""
    if Path(text).is_dir() or not Path(text).parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is a directory, or is in none")
    return Path(text)


def named(name: str) -> list[str]:
    """Parses a NAME: one workload, or the group that it begins."""
    if name == "grid":
        return ["load", *grid.FAMILIES]
    names = [known for known in NAMES if f"{known}-".startswith(f"{name}-")]
    if not names:
        raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(NAMES)}")
    return names


def parse_arguments() -> argparse.Namespace:
    """Reads the command line."""
    parser = argparse.ArgumentParser(
        prog="tools/bench/run",
        description=__doc__,
        epilog=f"workloads: {', '.join(NAMES)}",
        allow_abbrev=False,
    )
    add_machine_arguments(parser)
    option = parser.add_argument
    option("--card", type=listed(card_size), metavar="SIZES", help="the card's size; 8G by default")
    sizes = listed(number_in(0.5, LARGEST_WORKLOAD_CARDS))
    option("--cards", type=sizes, metavar="LIST", help="the workloads' sizes, such as 1.5,2")
    option("--only", type=listed(contestant), metavar="LIST", help="such as mapped,first-fit")
    option("--earlier", type=library, metavar="FILE", help="an earlier libvrampool.so to run too")
    option("--render", type=readable, metavar="FILE", help="show earlier results, and run nothing")
    option("--svg", type=creatable, metavar="FILE", help="write the chart")
    option("--results", type=Path, metavar="FILE", help="append each figure as a line of JSON")
    option("--python", metavar="PATH", help="a Python with torch, transformers and accelerate")
    option("--managed", action="store_true", help="let the managed workloads run on a real GPU")
    option("--trace", type=readable, metavar="FILE", help="a Mooncake trace, for the KV cache")
    option("--resnet", type=readable, metavar="FILE", help="a PyTorch execution trace, for resnet")
    option("--seed", type=int, default=1, metavar="N", help="varies sizes and routing")
    option(
        "names", nargs="*", type=named, metavar="NAME", help="a workload, or a group like decode"
    )
    return parser.parse_args()


def why_not_torch(machine: Machine, name: str) -> str:
    """What keeps a PyTorch workload from running, if anything."""
    if machine.simulated and WORKLOADS[name] is pytorch.fit:
        return "it needs a GPU"
    probe = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"
    command = [machine.python, "-c", probe, "torch", "transformers", "accelerate"]
    if subprocess.run(command, check=False).returncode:
        return f"{machine.python} lacks torch, transformers or accelerate (see --python)"
    return ""


def run(machine: Machine, report: Report, name: str) -> None:
    """Runs one workload, and leaves the machine fit for the next whatever happens."""
    report.begin(name)
    if name.startswith("torch-") and (reason := why_not_torch(machine, name)):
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


def make_machine(arguments: argparse.Namespace, card: int | None) -> Machine:
    """Refuses a card for which the GPU is too small."""
    machine = Machine(Build(arguments.build), simulate=arguments.simulate, card=card)
    machine.python = arguments.python or (str(CLIENTS) if CLIENTS.exists() else sys.executable)
    machine.managed_on_gpu = arguments.managed
    machine.trace, machine.seed = arguments.trace, arguments.seed
    return machine


def main() -> int:
    """Fails on a wrong answer or a crash. A missed target is only shown."""
    arguments = parse_arguments()
    chosen = {name for names in arguments.names for name in names} or set(NAMES)
    if arguments.render:
        summary.show(summary.read(arguments.render, chosen, arguments.card), arguments.svg)
        return 0
    start = time.monotonic()
    machine = make_machine(arguments, max(arguments.card) if arguments.card else None)
    cards = arguments.card or [machine.card]
    machine.card = cards[0]
    print(machine.describe(), end="\n\n")
    report = Report(arguments.results)
    options = Options(arguments.only or CONTESTANTS, arguments.earlier, arguments.resnet)
    try:
        for name in filter(chosen.__contains__, WORKLOADS):
            run(machine, report, name)
        families = list(filter(chosen.__contains__, grid.FAMILIES))
        grid.run(machine, report, grid.cells(machine, families, cards, arguments.cards), options)
    finally:
        machine.close_baseline()
    report.finish()
    summary.show(report.lines, arguments.svg)
    print(f"took {time.monotonic() - start:.0f} s, and {sum(os.times()[:4]):.0f} s of CPU time")
    return 1 if report.failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchError, OSError) as error:
        sys.exit(f"tools/bench/run: {error}")
