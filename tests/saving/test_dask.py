"""Programs on a cluster of processes."""

import os

import dask.array as da
import numpy as np
from dask.distributed import Client

import eggtile as et
from examples import dask_chunks as example


def test_each_worker_loads_once_and_starts_no_pool():
    def count_loads():
        from eggtile.backends.llvm import machine

        def load(code, symbols):
            machine.loads += "eggtile_run" in symbols
            return real(code, symbols)

        real, machine.load, machine.loads = machine.load, load, 0

    def counts():
        import ctypes

        from eggtile.backends.llvm import machine
        from eggtile.runtime import native

        limit = ctypes.c_int64.from_address(native.library()["eggtile_limit"]).value
        return machine.loads, limit

    shape = example.ROWS, example.FEATURES
    program = et.optimize(example.classify(et.tensor("x", shape)), threads=2)
    chunks = da.random.default_rng(0).random((6 * shape[0], shape[1]), "float32", chunks=shape)
    before = dict(os.environ)
    try:
        with example.cluster() as cluster, Client(cluster) as client:
            client.run(count_loads)
            expected = example.classify(chunks.compute())
            for worker in client.nthreads():
                result = example.spread(program, chunks).compute(workers=[worker])
                np.testing.assert_allclose(result, expected, rtol=1e-4)
            assert [*client.run(counts).values()] == [(1, 1), (1, 1)]
    finally:  # Dask sets variables for its workers in this process
        os.environ.clear()
        os.environ.update(before)
