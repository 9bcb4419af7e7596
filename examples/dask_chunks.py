"""Map one compiled program over the chunks of an array, on a cluster of processes."""

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import eggtile as et

ROWS, FEATURES, CLASSES = 512, 256, 64  # of one chunk
WEIGHTS = np.random.default_rng(0).standard_normal((FEATURES, CLASSES), "float32") / 16


def classify(x):
    scores = np.exp(x @ WEIGHTS)
    return scores / scores.sum(axis=-1, keepdims=True)


def cluster(workers=2):
    """Dask already runs a task on every core, so each task gets one thread."""
    return LocalCluster(
        n_workers=workers,
        env={"EGGTILE_NUM_THREADS": "1"},
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )


def spread(program, chunks):
    """The program is pickled with the tasks. Each worker loads it when it first arrives."""
    return chunks.map_blocks(
        lambda x: program(x=x), chunks=(ROWS, CLASSES), meta=np.empty((0, 0), "float32")
    )


def main():
    program = et.optimize(classify(et.tensor("x", (ROWS, FEATURES))))
    chunks = da.random.default_rng(0).random((32 * ROWS, FEATURES), "float32", chunks=(ROWS, -1))
    with cluster() as workers, Client(workers):
        result = spread(program, chunks).compute()
        np.testing.assert_allclose(result, classify(chunks.compute()), rtol=1e-4)
    print(f"classified {len(result):,} rows in {chunks.npartitions} chunks")


if __name__ == "__main__":
    main()
