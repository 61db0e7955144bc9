"""Starts jobs on the card, the simulator or the null driver, and talks to them."""

from __future__ import annotations

import argparse
import copy
import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SIMULATED = "simulated"
UVM_DEVICE = "tools/simulator/standins/libuvm-device.so.1"
ANSWER_SECONDS = 180
DEFAULT_CARD = 8 * GIB
SMALLEST_CARD = 128 * MIB
# The native baseline holds the largest loop, 2.3 cards, on the real card.
BASELINE_CARDS = 3
# The simulator keeps a workload's data in almost no RAM, whatever this machine has.
SIMULATED_CARDS = 8
LARGEST_WORKLOAD_CARDS = 4
# PyTorch's own time for each launch of a Llama's inference. With it the simulator takes 15.4 ms for
# a token that fits, where an H200's machine took 15.8.
TORCH_THREAD = {"CUDASIM_LAUNCH_US": "22"}
# Wall time is nothing to a job with one of these flags, so a simulated one need not take any.
PASSIVE = frozenset(("--engine=off", "--policy=first-fit", "--policy=none"))

Json = dict[str, Any]


class BenchError(Exception):
    """A job failed, or cannot be run as asked."""


def size_text(size: float) -> str:
    """Such as "1.5 GiB"."""
    unit, name = (GIB, "GiB") if size >= GIB else (MIB, "MiB") if size >= MIB else (KIB, "KiB")
    return f"{round(size / unit, 2):g} {name}"


class Job:
    """A process that answers each line on its input with a line of JSON."""

    def __init__(
        self, command: Sequence[str], environment: dict[str, str], *, logged: bool
    ) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="vrampool-bench-")
        self._errors = Path(self._scratch.name, "stderr")
        self.log = Path(self._scratch.name, "placement.jsonl")
        environment = {"VRAMPOOL_STATE": self._scratch.name} | environment
        if logged:
            environment = environment | {"VRAMPOOL_LOG": str(self.log).replace("%", "%%")}
        with self._errors.open("w") as errors:
            self.process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
            )
        assert self.process.stdin
        assert self.process.stdout
        self._input, self._output = self.process.stdin, self.process.stdout

    def __enter__(self) -> Job:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self.close()
        finally:
            self.abandon()
            self._output.close()
            self._scratch.cleanup()

    def close(self) -> None:
        """Lets the job end, which frees the card for the next one."""
        if self._input.closed:
            return
        self._input.close()
        try:
            status = self.process.wait(ANSWER_SECONDS)
        except subprocess.TimeoutExpired:
            raise self._failure("did not exit") from None
        if status != 0:
            raise self._failure(f"ended with status {status}")

    def abandon(self) -> None:
        """Ends the job, if it still runs, with no word on how."""
        self.process.kill()
        self.process.wait()
        self._input.close()

    def send(self, *words: object, payload: bytes = b"") -> None:
        """Starts a command. If the job has ended, the wait for the answer says how."""
        if self._input.closed:
            raise self._failure("had ended")
        rest = memoryview(" ".join(map(str, words)).encode() + b"\n" + payload)
        with suppress(BrokenPipeError):
            while rest:
                rest = rest[self._input.write(rest) :]

    def is_answering(self, within_seconds: float) -> bool:
        """Whether output, or its end, arrives in that time."""
        return bool(select.select([self._output], [], [], within_seconds)[0])

    def receive(self) -> Json:
        """Waits for the answer to the last command."""
        answer = b""
        while not answer.endswith(b"\n"):
            if not self.is_answering(ANSWER_SECONDS):
                raise self._failure(f"gave no answer in {ANSWER_SECONDS} s")
            part = self._output.read(MIB)
            if not part:
                raise self._failure(f"ended with status {self.process.wait()}")
            answer += part
        fields: Json = json.loads(answer)
        return fields

    def ask(self, *words: object) -> Json:
        """Runs a command."""
        self.send(*words)
        return self.receive()

    def messages(self) -> list[str]:
        """What the job has written to standard error."""
        return self._errors.read_text(errors="replace").splitlines()

    def events(self) -> list[Json]:
        """The placement log so far, less a line that is still being written."""
        if not self.log.exists():
            raise self._failure("wrote no placement log, so the library is not at work in it")
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def moves(self) -> int:
        """How many `move` lines the log has."""
        return sum(event["event"] == "move" for event in self.events())

    def sampler_seconds(self) -> float:
        """The CPU time of the library's threads, but for those that make staging's calls."""
        return self._thread_seconds("vrampool") - self.courier_seconds()

    def courier_seconds(self) -> float:
        """Under `managed`, they poll for a cue's end while the job's own thread sleeps."""
        return self._thread_seconds("vrampool-stage")

    def _thread_seconds(self, prefix: str) -> float:
        return 1e-9 * sum(
            int((task / "schedstat").read_text().split()[0])
            for task in Path(f"/proc/{self.process.pid}/task").iterdir()
            if (task / "comm").read_text().startswith(prefix)
        )

    def _failure(self, what: str) -> BenchError:
        self.abandon()
        return BenchError("\n".join([f"the job {what}", *self.messages()[-12:]]))


@dataclass
class Build:
    """A build directory, wherever it has been copied to."""

    directory: Path
    library: Path | None = None  # in place of the build's own
    logs: bool = True

    def start(
        self,
        flags: Sequence[str] | None = None,
        *,
        driver: str | None = None,
        program: Sequence[str] = (),
        settings: dict[str, str] | None = None,
        logged: bool = True,
    ) -> Job:
        """Starts a job: natively, or under `vrampool run` with the flags."""
        command = list(program) or [self.file("tools/bench/bench-job")]
        if flags is not None and self.library:
            devices = [self.file(UVM_DEVICE)] if "--simulate" in flags else []
            command = ["env", f"LD_PRELOAD={':'.join([str(self.library), *devices])}", *command]
        if flags is not None:
            command = [self.file("tools/cli/vrampool"), "run", *flags, "--", *command]
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("VRAMPOOL_") and name != "LD_PRELOAD"
        }
        if flags is not None and PASSIVE.isdisjoint(flags):
            environment["CUDASIM_REAL_TIME"] = "1"
        if driver:
            environment["LD_LIBRARY_PATH"] = str(Path(self.file(f"{driver}/libcuda.so.1")).parent)
        return Job(command, environment | (settings or {}), logged=logged and self.logs)

    def file(self, name: str) -> str:
        """The full path of something built."""
        path = self.directory.resolve() / name
        if not path.exists():
            raise BenchError(f"{path} is missing; is {self.directory} a finished build?")
        return str(path)


class Machine:
    """The GPU if there is one, else the simulator, with a card of a chosen size."""

    def __init__(self, build: Build, *, simulate: bool, card: int | None = None) -> None:
        self.build = build
        self.python = sys.executable
        self.managed_on_gpu = False
        self.trace: Path | None = None
        self.seed = 1
        self._why_no_gpu = ""
        self._baseline: Job | None = None
        device = None if simulate else self._find_gpu()
        self.label: str = device["label"] if device else SIMULATED
        self.simulated = self.label == SIMULATED
        if not device or self.simulated:
            self.card = card or DEFAULT_CARD
            return
        largest = device["free"] // BASELINE_CARDS // SMALLEST_CARD * SMALLEST_CARD
        self.card = card or max(SMALLEST_CARD, min(DEFAULT_CARD, largest))
        if self.card > largest:
            raise BenchError(
                f"a card of {size_text(self.card)} needs {BASELINE_CARDS} times that for the "
                f"native baseline, and the GPU has {size_text(device['free'])} free"
            )

    def _find_gpu(self) -> Json | None:
        job = self.build.start()
        try:
            with job:
                return job.ask("device")
        except BenchError as error:
            # Any other failure is a fault on a real card, which the simulator must not hide.
            if not any(sign in str(error) for sign in ("libcuda.so.1", "cuInit")):
                raise
            self._why_no_gpu = str(error).splitlines()[-1].split(": ", 2)[-1]
            return None

    def describe(self) -> str:
        """Which device is in use, and why."""
        if not self.simulated:
            return f"Using the GPU: {self.label.removeprefix('measured on ')}."
        why = f" No GPU was found ({self._why_no_gpu})." if self._why_no_gpu else ""
        return f"Using the simulator, so device times come from a model of an H100.{why}"

    def part(self, divisor: int) -> int:
        """A smaller card for the workloads that pin the most, which on a GPU takes 0.5 s a GiB."""
        return max(self.card // divisor, min(self.card, 2 * GIB))

    def variant(self, card: int, build: Build) -> Machine:
        """The same machine with another card or build. Its own baseline needs closing."""
        other = copy.copy(self)
        other.link_rates = self.link_rates
        other.card, other.build, other._baseline = card, build, None
        return other

    def roomy(self, flags: Sequence[str] | None = None) -> Job:
        """A job on a card that holds every workload; native unless there are flags."""
        return self._start(flags, SIMULATED_CARDS * self.card)

    def cramped(self, card: int, *flags: str) -> Job:
        """A preloaded job on a small card: a simulated one, or the real one under a cap."""
        if not self.simulated:
            return self._start([f"--hbm={card // MIB}M", *flags], card)
        return self._start([f"--tiers=host={SIMULATED_CARDS * card // MIB}M", *flags], card)

    @property
    def allows_managed(self) -> bool:
        """Paging can stall a whole card, so a real one gets none unless its user asks."""
        return self.simulated or self.managed_on_gpu

    def managed(self, policy: str) -> Job:
        """A job under the managed engine, on a small card."""
        if not self.allows_managed:
            raise BenchError("managed memory on a GPU needs --managed")
        flags = ["--engine=managed", f"--policy={policy}"]
        # The launcher's flag also brings the simulator's stand-in for the UVM tools device.
        return self.cramped(self.card, *flags, *["--simulate"] * self.simulated)

    def unaided(self, card: int) -> Job:
        """A job on a small card that cannot spill. Only the library can shrink a real one."""
        return self._start(None, card) if self.simulated else self.cramped(card, "--engine=off")

    def _start(self, flags: Sequence[str] | None, simulated_card: int) -> Job:
        if not self.simulated:
            return self.build.start(flags)
        settings = {"CUDASIM_HBM": f"{simulated_card // MIB}M"}
        return self.build.start(flags, driver="tools/simulator", settings=settings)

    @property
    def baseline(self) -> Job:
        """The native job that all workloads share, as a process takes a second to start."""
        self._baseline = self._baseline or self.roomy()
        return self._baseline

    def close_baseline(self) -> None:
        """Ends the native job. The next use starts another."""
        job, self._baseline = self._baseline, None
        if job:
            with job:
                job.abandon()

    @cached_property
    def link_rates(self) -> list[float]:
        """Bytes a second that a native kernel reads from the fastest kind of host memory."""
        kinds = self.baseline.ask("link", min(self.card // 2, 512 * MIB))
        rates: list[float] = max(kinds.values(), key=median)
        return rates

    def bound(self, bytes_read: int, card: int, compute_seconds: float) -> float:
        """The least time in which a step can read that much with that card."""
        return max(compute_seconds, (bytes_read - card) / median(self.link_rates))


def add_machine_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags that the benchmark and the demo share."""
    option = parser.add_argument
    option("--build", type=Path, metavar="DIR", help="a finished build; by default, one is made")
    option("--simulate", action="store_true", help="use the simulator even if there is a GPU")
