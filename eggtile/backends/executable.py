"""What a back end hands to the runtime. It is plain data, so that the cache can keep it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Executable:
    """An object file with no undefined symbol but C's `memcpy` and `memset`. It exports

        void eggtile_run(void **buffers, Parallel *parallel);

        typedef void Task(void **buffers, int64_t begin, int64_t end, int64_t worker);
        typedef void Parallel(Task *, void **buffers, int64_t count, int64_t grain,
                              int64_t threads);

    `buffers` holds the inputs, the outputs, the weights and last the arena. All are dense and
    aligned to their elements; weights and the arena to 64 bytes. No output overlaps another buffer.

    `parallel` calls the task on ranges that cover [0, count) once, and returns when all are done.
    Ranges should be at least `grain` long. Calls that overlap in time have different workers, all
    below `threads`. Results do not depend on how the ranges fall.
    """

    code: bytes
    source: str
    arena_bytes: int
