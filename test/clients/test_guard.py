"""Paging can stall a card that others share, so this suite uses none there unless asked."""

import subprocess
import sys

import pytest
from harness import HERE


@pytest.mark.parametrize("flags", [[], ["--managed"]], ids=["without", "with"])
def test_a_real_card_needs_the_flag(pytestconfig, flags):
    # --setup-only runs the fixtures and no test, so no job starts even if the guard is broken.
    command = [sys.executable, "-m", "pytest", HERE / "test_models.py", "--setup-only", "-rs"]
    command += ["-p", "no:cacheprovider", f"--build={pytestconfig.option.build}", "--gpu", *flags]
    output = subprocess.check_output(command, text=True)
    assert ("needs --managed" in output) == (not flags), output
