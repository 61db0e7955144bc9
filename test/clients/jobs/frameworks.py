"""Clients other than PyTorch. Each is imported only by the job that needs it."""

import job


def cupy(card):
    import cupy as cp

    for parts in (8, 3, 1):  # fits only if the pool frees its blocks when refused
        arrays = [cp.empty(3 * card // 4 // parts, cp.uint8) for _ in range(parts)]
        spilled_while_fitting = job.spilled_bytes()
        del arrays
    words = card // 8 // 8
    arrays = [cp.full(words, i, cp.int64) for i in range(12)]
    for array in arrays:
        array += 1
    assert [int(array.sum()) for array in arrays] == [(i + 1) * words for i in range(12)]
    return {"version": cp.__version__, "spilled_while_fitting": spilled_while_fitting}


def jax(_card):
    import jax
    import jax.numpy as jnp

    assert jax.default_backend() == "gpu"
    ones = jnp.ones((1024, 1024))
    assert bool(jax.jit(lambda x: (x @ x == 1024).all())(ones))
    return {"version": jax.__version__, "limit": jax.devices()[0].memory_stats()["bytes_limit"]}


job.run(globals())
