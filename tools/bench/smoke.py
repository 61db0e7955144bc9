"""Checks that the benchmark and the demo run, and fail when they should. Speed is not asserted."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from machine import MIB, BenchError, Build
from overhead import DRIVER
from sweeps import Data, loop

TOOLS = Path(__file__).resolve().parents[1]
BUILD = Path(sys.argv[1])


def run(tool: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Runs a tool on the simulator."""
    command = [str(TOOLS / tool), "--build", str(BUILD), "--simulate", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


class Smoke(unittest.TestCase):
    """Each tool is run as a user would run it."""

    def test_figures_are_recorded_and_labelled(self) -> None:
        names = ["fit", "memory", "decode-layers", "spike", "torch-fit"]
        with tempfile.NamedTemporaryFile("r") as results:
            done = run("bench/run", "--card=128M", f"--results={results.name}", *names)
            lines = {line["name"]: line for line in map(json.loads, results)}
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertEqual({name.split(":")[0] for name in lines}, set(names))
        self.assertEqual(lines["torch-fit"]["status"], "skip")
        self.assertRegex(lines["memory: 1,000 allocations"]["label"], "^measured on .*null driver$")
        share = lines["decode-layers: share of the link bound"]
        self.assertEqual((share["label"], share["target"]), ("simulated", ">= 90"))
        self.assertLessEqual(share["median"], 100, "a bound that can be beaten is no bound")

    def test_a_fast_wrong_answer_fails(self) -> None:
        with Build(BUILD).start(driver=DRIVER) as job:
            Data([2 * MIB]).allocate(job)
            loop(job, range(1), 1)
            self.assertRaisesRegex(BenchError, "wrong answer: tensor 0", job.ask, "finish")

    def test_bad_arguments_are_named(self) -> None:
        for arguments, status, text in (
            (["decod"], 2, "'decod' is none of"),
            (["--card=100M"], 2, "'100M' is not a multiple of 128 MiB"),
            (["--build", str(TOOLS), "link"], 1, "is missing"),
        ):
            done = run("bench/run", *arguments)
            self.assertEqual(done.returncode, status)
            self.assertIn(text, done.stdout + done.stderr)

    def test_demo(self) -> None:
        done = run("demo")
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertRegex(
            done.stdout,
            r"(?s)simulator.*Out of memory.*Answer: right.* in hbm, .* in host.*\(simulated\)",
        )


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
