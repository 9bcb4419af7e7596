"""The numbers in the GPU's cost model. Those that describe one machine are in its file instead.

No script fits them. Limits and sizes follow the hardware, and prices are estimates. Those that
code generation must agree on, such as a warp's size, are in `ir/threads.py`.

Where two things overlap, the *exposed* part is how much of the shorter one still adds time.
"""

# ---- The hardware

SECTOR = 32  # bytes, the least that moves between caches
WORD = 4  # bytes in a register, and in the least asynchronous copy
SHARED_BANDWIDTH = 128  # bytes a cycle, over all of shared memory's banks
SHARED_ALIGNMENT = 16  # bytes, of each array in shared memory
RESERVED_SHARED = 1024  # bytes of shared memory that the system keeps in each block
SLOT_BARRIER = 8  # bytes of shared memory, to signal that one slot of a ring is full
QUARTERS = 4  # of a core, each with its own warps and registers
BLOCKS_PER_CORE = 32  # that fit, however small
REGISTER_GRANULE = 8  # registers, that a thread's allocation is rounded up to a multiple of
GRID_LIMIT = 2**31  # blocks, that a launch must stay below
BOX_ROWS = 256  # the most that a tensor map's box has
MAP_LIMIT = 2**31  # rows or columns, that a tensor map's matrix must stay below
MMA_ROWS = 16  # of the result of one warp's matrix instruction
WARPGROUP = 4  # warps
WGMMA_ROWS = 64  # of the result of one warpgroup's instruction
WGMMA_COLUMNS = 256  # the most that it has
THIRDS = 3  # bfloat16 terms that a float32 factor is split into, each with a product of its own

# ---- Prices: instructions

WARP_SETUP = 25  # instructions to start each warp of a block
DIGIT = 2  # instructions to take one digit of an index
INDEX_TEST = 2  # instructions to test an index, or make a number of it
GLOBAL_ACCESS = 2  # instructions for a load or store, with its address
EXCHANGE = 2  # instructions to take a word from another thread, and fold it in
FLOAT64_FUNCTION = 2  # the instructions of a division or a function in float64, over float32's
TO_FRAGMENT = 4  # instructions to make a left factor's fragment from values in registers
TO_THIRDS = 36  # instructions to make its three fragments, if it is split
FRAGMENT_LOAD = 4  # cycles of shared memory, for one load of fragments
WGMMA_FEED = 4  # rows or columns of its factors that a warpgroup reads a cycle
CODE_FETCH = 4e-5  # of the time, for each unrolled instruction, which crowds the instruction cache

# ---- Prices: waits and overlap

BLOCK_START = 300  # cycles
BARRIER = 40  # cycles
SHUFFLE = 25  # cycles
SCAN_OVERLAP = 2  # shuffles of a scan that wait together
WARPS_TO_FILL = 6  # that keep a core issuing; a block of fewer waits on its own results
EXPOSED = 0.1  # of the work of a core's less busy units, and of latency beside other blocks' work
EXPOSED_BY_WGMMA = 0.2  # of the rest of a stream's step, while its products run on
COPY_LATENCY = 1.5  # the wait for a copy ahead, over that for a load
MERGE_LOADS = 32  # that a thread has in flight, as it merges the parts of a split stream

# ---- Prices: registers

BASE_REGISTERS = 24  # for indices, addresses and the expression at hand
LEAST_REGISTERS = 40  # that the compiler takes for a thread
SPARE_REGISTERS = 1.25  # what it takes, over those that are counted, in a kernel with no product
REGISTERS_PER_LOAD = 3  # for each load in flight, with its address
RUNNING_ARRAYS = 3  # of its own shape, that a reducer's leader keeps in registers
LEFT_FRAGMENT = 8  # registers for each tile of a left factor
LEFT_THIRDS = 12  # the same, if it is split
RIGHT_FRAGMENTS = 8  # registers for the right factor

# ---- Prices: traffic

RUN_OVERHEAD = 0.5  # sectors, for each contiguous run that a tile touches
LOOKUP_ROWS = 4  # rows of a table that stand for the distance between two lookups
REREAD_IN_STAGE = 0.05  # the fraction of a stage's second read of a tensor that the L1 cache misses
REREAD_IN_PASS = 0.3  # the same, for another stage's read in that pass
USABLE_CACHE = 0.5  # the fraction of the shared cache that one tensor can keep
READ_TOGETHER = 0.9  # the fraction of a larger tensor's repeated reads that the cache still serves
EVICTION_ONSET = 0.5  # of the usable cache, past which blocks evict what their next pass reads
WARM_SIZE = 0.25  # of the shared cache, below which an intermediate is still there
WARM_MISSES = 0.3  # the fraction of such a tensor that comes from memory anyway
TAIL = 6  # warps' shares of the traffic, by which cores finish apart
LONGEST_TAIL = 0.2  # the most that this adds, as a fraction of the traffic

# ---- Preferences that no timing shows

LONG_SUM = 256  # terms in a row, past which a sum loses accuracy and is charged for it
LONG_PRODUCT = 16_384  # the same, in a product
MOST_CHARGED = 16  # times those lengths, past which the charge grows no more

# ---- Thread layouts

WIDEST_RUN = 8  # elements that a thread takes side by side
LONGEST_FMA_RUN = 4  # the same, of a factor that is multiplied by FMAs
SECOND_AXIS = 4  # a second axis leads too if its contiguous bytes, times this, reach the first's
MINOR_ACCESS = 8  # an access limits a run only if its bytes, times this, reach the largest's
PADDED_ROW = 4  # vectors, from which a row in shared memory is padded to avoid bank conflicts
FILLING = 2  # bytes that are moved for each one of a tile that is cut

# ---- Pruning: these decide what is priced, and are in no price

FLOOR_OF_MAPS = 0.5  # the least time of elementwise work, over that at the machine's rates
LARGEST_TILE = 1 << 17  # elements, in a kernel with no product
TILE_SLACK = 4  # times the smallest tile on offer, that is allowed even if that is larger
SMALLEST_TILE = 128  # elements, in a kernel with no product
THREADS_PER_ELEMENT = 2  # the most that a block of several warps has
LARGEST_SIDE = 256  # elements, of a product's tile
LARGE_SIDE = 32  # elements, from which a product fills its tiles, and slower ways are not priced
SPLIT_BLOCKS_PER_CORE = 8  # past which to split a stream gains nothing
MOST_UNROLLED = 12_000  # instructions

# ---- Rough estimates, for the algebra

GUARD_LAUNCHES = 4  # launches' time, for a guard's kernel and the host's wait for its verdict
UNFUSED = 0.5  # the fraction of a product's launch and stores that fusion is not expected to save
