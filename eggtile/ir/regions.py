"""Regions: which loop of a kernel walks each axis of a tensor.

A kernel has parallel grid loops, numbered from 1, and at most one serial loop, the stream. Rules
hold a region as one int, with four bits for each axis and the last axis lowest. Those bits are the
number of the axis's loop, or 0 if a tile spans the axis. So a matrix whose rows are shared out
along grid loop 2, and whose columns come a block at a time, has the region `2 << 4 | STREAM`.
"""

WHOLE = 0  # the region in which a tile spans every axis
STREAM = 0xF  # the number of the serial loop

_BITS = 4  # for each axis
_LOWEST_BITS = 0x111111111111111  # one of each axis's


def loop_of(region: int, axis: int, rank: int) -> int:
    """The loop that walks an axis, or 0."""
    return (region >> (_BITS * (rank - 1 - axis))) & STREAM


def loops_of(region: int, rank: int) -> list[int]:
    return [loop_of(region, axis, rank) for axis in range(rank)]


def in_stream(region: int) -> bool:
    """Whether the stream walks some axis, all of whose bits are then set."""
    return bool(region & (region >> 1) & (region >> 2) & (region >> 3) & _LOWEST_BITS)
