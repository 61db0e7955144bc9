"""A job that parks itself, as an operator would, while a thread replays a graph."""

import os
import subprocess
import threading

import job
import torch

PARTS = 5
ROUNDS = 3


def under_load(card, tool, place):
    """The work is copies, which the simulator makes too. Each replay swaps two tensors."""
    wanted = [torch.randint(256, (card // 4,), dtype=torch.uint8) for _ in range(PARTS)]
    parts = [part.cuda() for part in wanted]
    spare = torch.empty_like(parts[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        spare.copy_(parts[0])
        parts[0].copy_(parts[-1])
        parts[-1].copy_(spare)
    stop, stepped = threading.Event(), threading.Event()
    replays = 0

    def work():
        nonlocal replays
        while not stop.is_set():
            graph.replay()
            torch.cuda.synchronize()
            replays += 1
            stepped.set()

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    for _ in range(ROUNDS):
        # On a slow disk it shows its progress, which is no message of the job's.
        order = [tool, "park", f"--to={place}", str(os.getpid())]
        said = subprocess.run(order, check=False, stderr=subprocess.PIPE, text=True)
        others = [line for line in said.stderr.splitlines() if ": moved " not in line]
        assert (said.returncode, others) == (0, []), said.stderr
        stepped.clear()
        stepped.wait()
    stop.set()
    thread.join()
    if replays % 2:
        wanted[0], wanted[-1] = wanted[-1], wanted[0]
    return [torch.equal(part.cpu(), each) for part, each in zip(parts, wanted, strict=True)]


job.run(globals())
