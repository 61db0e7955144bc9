"""Runs a script under the managed engine and under its baselines."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import mean

from access import BY_ARGUMENT, ONE_LAUNCH, Client, Script, Step
from machine import Job, Machine

# A split never changes, so a sample of the steps gives its speed.
SPLIT_STEPS = 200
# Few enough that the slowest baseline answers in time on a real card.
STEPS_PER_COMMAND = 100


@dataclass(frozen=True)
class Stretch:
    """Consecutive steps as they ran: each one's device time, and the wall time of them all."""

    first: int
    steps: Sequence[float]
    wall: float

    @property
    def end(self) -> int:
        """The step that comes next."""
        return self.first + len(self.steps)

    @property
    def seconds(self) -> float:
        """The mean step. A median would hide moves and probes, which come in bursts."""
        return mean(self.steps)


class Player:
    """A job that holds a script's blocks as its client does, or else in one buffer or one each."""

    def __init__(self, job: Job, script: Script, *, buffer_each: bool = False) -> None:
        self.job = job
        blocks = script.rows * script.planes
        per_buffer = 1 if buffer_each or script.blocks_per_launch == BY_ARGUMENT else blocks
        shape = blocks, script.block_bytes, per_buffer, script.planes, script.blocks_per_launch
        client = script.client or Client(("pool", *shape), script.steps)
        job.ask(*client.command)
        words = array("I")
        for step in client.steps:
            words.append(len(step))
            words.extend(step)
        job.send("script", len(script.steps), payload=words.tobytes())
        job.receive()

    def for_up_to(self, first: int, count: int, seconds: float, *, repeat: bool = False) -> Stretch:
        """Stops early after that much wall time."""
        return self._replay(first, count, max(1, round(seconds * 1e3)), repeat=repeat)

    def flat_out(self, first: int, count: int, *, repeat: bool = False) -> float:
        """The mean step, for a policy to which wall time is nothing."""
        steps: list[float] = []
        while left := min(count - len(steps), STEPS_PER_COMMAND):
            steps += self._replay(first + len(steps) * (not repeat), left, 0, repeat=repeat).steps
        return mean(steps)

    def _replay(self, first: int, count: int, milliseconds: int, *, repeat: bool) -> Stretch:
        answer = self.job.ask("replay", first, count, milliseconds, int(not repeat))
        return Stretch(first, answer["steps"], answer["wall"])


@contextmanager
def playing(job: Job, script: Script, *, buffer_each: bool = False) -> Iterator[Player]:
    """Checks the job's answer at the end."""
    with job:
        yield Player(job, script, buffer_each=buffer_each)
        job.ask("check")


def by_rows(script: Script, steps: Sequence[Step]) -> Script:
    """Those steps over rows that can each have an allocation, which takes other kernels."""
    per_launch = script.blocks_per_launch if script.planes == 1 else ONE_LAUNCH
    return replace(
        script.hidden(),
        block_bytes=script.row_bytes,
        planes=1,
        steps=steps,
        blocks_per_launch=per_launch,
    )


def launches_spared(machine: Machine, script: Script) -> float:
    """The seconds that a step gains by those kernels alone, with all its data on the card."""
    count = min(len(script.steps), STEPS_PER_COMMAND)
    with playing(machine.roomy(), script) as own:
        seconds = own.flat_out(0, count)
    with playing(machine.roomy(), by_rows(script, script.steps[:count]), buffer_each=True) as other:
        return seconds - other.flat_out(0, count)


@contextmanager
def split(machine: Machine, script: Script, steps: Sequence[Step], first: int) -> Iterator[Player]:
    """A static split: row `first` and those after it are on the card, as many as it holds.

    First-fit places whole allocations in order, so each row gets one, starting with that row.
    """
    turned = [[(row - first) % script.rows for row in step] for step in steps]
    with playing(machine.managed("first-fit"), by_rows(script, turned), buffer_each=True) as player:
        yield player


def sample(steps: Sequence[Step]) -> Sequence[Step]:
    """Evenly spaced steps, for a static split."""
    return steps[:: max(1, len(steps) // SPLIT_STEPS)]
