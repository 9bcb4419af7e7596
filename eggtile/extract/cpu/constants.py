"""The numbers in the CPU's cost model. Those that describe one machine are in its file instead.

`Fitted` holds the prices that come from timings; `python -m bench.fit.costs` fits them again. A
model is given one, so `Fitted(tile_setup=30)` prices kernels as if tiles were twice as dear to
start. The rest are fixed: thresholds, preferences, and limits that only prune the search.
"""

from dataclasses import dataclass
from typing import Annotated, TypeAlias

Cycles: TypeAlias = Annotated[float, "cycles"]
Lines: TypeAlias = Annotated[float, "cache lines"]
Fraction: TypeAlias = Annotated[float, "fraction"]  # from 0 to 1
Ratio: TypeAlias = Annotated[float, "ratio"]


@dataclass(frozen=True, slots=True)
class Fitted:
    """Prices that are much the same on every out-of-order core.

    Where two things overlap, the *exposed* part is how much of the shorter one still adds time.
    """

    # ---- A kernel and its threads
    kernel_call: Cycles = 30  # to enter a kernel
    tile_setup: Cycles = 15  # to start a tile
    exposed: Fraction = 0.6  # of the shorter of arithmetic and traffic
    exposed_in_products: Fraction = 0.4  # the same, where long loops give the prefetcher time
    jitter: Ratio = 0.3  # tasks by which threads finish apart: cores are seldom equally fast
    merge_part: Cycles = 30  # to merge one part of a split stream
    merge_element: Cycles = 0.6  # and each element of that part's accumulators

    # ---- Loop nests
    nest_entry: Cycles = 8  # into a nest
    row_entry: Cycles = 3  # into an inner loop
    loop_step: Cycles = 0.15  # to count and branch, for each vector
    exposed_in_maps: Fraction = 0.3  # of the lesser of a vector's arithmetic and its accesses
    float64_function: Ratio = 1.5  # a division or a function on 8-byte elements, over 4-byte ones
    doubling_chain: Cycles = 150  # of dependent arithmetic, at which stalls would double its time
    longest_stall: Ratio = 0.6  # the most that such stalls add, with half the vectors they need

    # ---- Loads and stores that are not contiguous
    lane_access: Cycles = 1.25  # to load or store one lane by itself
    irregular_lane: Ratio = 2  # times that, if each lane's address must be computed
    transposed_load: Cycles = 2  # for each vector of a block that is transposed in registers
    digit_address: Cycles = 3  # to find an address by division, at each step of a fold

    # ---- Folds
    fold_drain: Cycles = 14  # at the end of a fold, while its last additions retire
    fold_lanes: Cycles = 6  # to fold the lanes of one vector
    exposed_loads: Fraction = 0.25  # of a fold's loads
    accumulate: Cycles = 1.2  # to add a vector to a stream's accumulator

    # ---- Strided walks
    conflict_onset: Fraction = 0.45  # of the cache sets in reach, past which lines are evicted
    conflict_refill: Ratio = 3.5  # to refill such a line from the third cache, over streaming it
    unprefetched_line: Cycles = 4  # to wait for a line that no prefetcher foresaw
    near_stride: Lines = 4  # up to which rows are prefetched as one run
    stride_ramp: Lines = 16  # more, by which each row is a run of its own
    lines_per_vector: Fraction = 0.5  # of a line's wait, that one contiguous vector bears
    disordered_line: Cycles = 0.5  # for a line that is read out of order within its page

    # ---- Products
    pack_vector: Cycles = 3  # to store a vector in a panel, and wait for the next
    interleave: Cycles = 0.75  # to shuffle one row into a vector of a dot instruction's groups
    pack_band: Cycles = 1.5  # to widen a vector of the broadcast factor, and store it
    exposed_feed: Fraction = 0.2  # of the time to bring a factor from the second cache
    exposed_unpacked_feed: Fraction = 0.05  # more of it, if the factor is read where it lies
    panel_room: Fraction = 0.4  # of the second cache, that a panel may fill before it spills
    panel_spill: Ratio = 2  # the slowdown, for each cacheful beyond that
    exposed_reread: Fraction = 0.5  # of the time to read the other factor again

    # ---- Caches: the working sets, over a cache's size, that just fit it and that miss it wholly
    fits_l1: Fraction = 0.6
    misses_l1: Ratio = 1.5
    fits_l2: Fraction = 0.5
    misses_l2: Ratio = 1.5
    fits_l3: Fraction = 0.25  # other cores share it

    # ---- Traffic
    jump: Lines = 5  # that are lost before the prefetcher has found the next run
    write: Ratio = 1.5  # a store over a load: its line is first read, and later written back
    bypassing_write: Ratio = 0.8  # a store past the caches, over a load from memory
    reuse_distance: Ratio = 1.5  # bytes that pass between two reads of a tile, over its own
    scratch_room: Ratio = 1.4  # the working set over the scratch, as operands pass through too
    scratch_in_l2: Ratio = 0.6  # the time that scratch adds there, over that of moving its bytes
    scratch_in_l3: Ratio = 1  # the same, in the third cache
    scratch_in_memory: Ratio = 1.4  # and in memory


FITTED = Fitted()

# ---- Fixed: what every core is taken to have

PAGE = 4096  # bytes, within which a prefetcher works
CACHE_WAYS = 8  # lines in a set
PREFETCHED_RUNS = 16  # that a prefetcher follows at once
LANE_PICK_BYTES = 16  # of the register that an FMA can pick one lane from
SHUFFLED_PACE = 4  # elements between lanes, up to which a load is whole vectors and shuffles
OVERLAPPED_CHAIN = 12  # cycles of arithmetic a vector, up to which a core overlaps steps itself
VECTORS_TO_HIDE_CHAIN = 4  # side by side, with which a longer chain does not stall
SHORT_FOLD = 8  # steps, up to which a fold overlaps the next ones
OVERLAPPED_FOLDS = 4  # such folds in flight
L1_FOR_FACTOR = 0.5  # of the first cache, that one factor of a product can keep
SHORT_GAP = 2  # elements that a tile may leave out of each row, and still be read as one run
UNKNOWN_STEP = 80  # elements: stands for a step that is yet to be chosen, in strides of scratch

# ---- Fixed: preferences that no timing of one kernel shows

MEMORY_PENALTY = 0.05  # cycles for each byte of a large intermediate, which needs the shared cache
LARGE_INTERMEDIATES_IN_L3 = 4  # an intermediate is large if so many would overfill that cache
ODD_PANEL_PENALTY = 0.01  # of its time, against weights in panels that few other programs share
CODE_SIZE_PENALTY = 1e-4  # of its time, for each vector side by side: in a tie, short code wins
SHIFT = 2  # cycles to move one vector of the rows that a stage keeps
BLOCK_TEST = 3  # cycles for each comparison that tells whether a block of a stream is idle
LEAST_NAMED_STEP = 32  # elements, for a named loop whose typical extent is one tile
LONGEST_UNCUT = 1024  # elements that such a loop may have, and never be cut

# ---- Pruning: these decide what is priced, and are in no price

FLOOR_OF_FMA = 1.06  # the time of the best products, over that of their FMAs alone
VECTOR_LOOPS = 3  # the innermost loops, that are tried as the vector axis
LEAST_VECTOR_LOOP = 4  # elements that such a loop must have
SHORT_ROW = 24  # elements, up to which another vector axis than the last may help
SHORT_FOLDED_ROW = 200  # the same, in a stage with a fold
THIN_PRODUCT = 4  # rows or columns, up to which the lanes may lie along any axis of a product
BARE_LOOP_LOADS = 0.3  # the exposed fraction of loads, in a register block's rough price
CLOSE_BLOCK = 1.12  # times the least rough price, within which a block gets a full one
SHORTER_BLOCK = 1.02  # the ratio that a block must gain on the tallest of its width, to get one

# ---- Rough estimates, for the algebra

GUARD_CALL = 200  # cycles for a guard's kernel, apart from its elements
PRODUCT_CALL = 100  # cycles for a product's
DOT_FINISH = 8  # FMAs' time, to fold the lanes of one dot product
FULL_BLOCK = 0.8  # a product of m rows takes FULL_BLOCK + FEW_ROWS / m times its FMAs, if over 1
FEW_ROWS = 4  # rows, below which that ratio grows no more
L2_FOR_FACTOR = 0.5  # of the second cache, that a right factor can keep
BAND = 8  # rows that share each load of the right factor
WIDENING_PACK = 6  # cycles to widen a vector of a narrow weight into a panel
RECOMPUTED_FACTOR = 1.1  # the traffic of a right factor that is computed, over one that is given
