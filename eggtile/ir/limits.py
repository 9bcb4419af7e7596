"""How large a program may be. docs/reference/limits.md states these limits and the others.

Each is far above real use. It turns a hang, a RecursionError or a lack of memory into an error.
"""

from eggtile.errors import Unsupported, located

MAX_RANK = 14  # a region spends one hex digit on each axis, and names 14 grid loops
MAX_SIZE = 2**56  # elements, so that sums of sizes in bytes stay within 64 bits
MAX_TENSORS = 100_000  # in a graph
MAX_NODES = 100_000  # of an ONNX model, with its functions and unrolled loops written out
MAX_INPUTS = MAX_RESULTS = 10_000
MAX_DIMENSIONS = 256  # named ones
MAX_NESTING = 64  # of arguments and results, and of a model's functions and subgraphs

# Of an expression in named dimensions:
MAX_CHARACTERS = 4000  # as it is written, and in any one quotient
MAX_QUOTIENTS = 16  # inside each other
MAX_FACTORS = 64  # in a term
MAX_PRODUCTS = 4096  # of terms, in multiplying two sums out

IN_PARTS = "Compile a part, such as a loop's body."


def within(count: int, limit: int, what: str, advice: str) -> None:
    """`what` has {} for the count."""
    if count > limit:
        found = what.format(f"{count:,}")
        raise Unsupported(located(f"{found}, and the limit is {limit:,}. {advice}"))


def too_deep() -> Unsupported:
    nested = f"lists, tuples, dicts or records are nested over {MAX_NESTING} deep"
    return Unsupported(located(f"{nested}, or one holds itself. Flatten them."))
