"""Graphs that grow with one number: the steps, matrices or layers that they have."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.suite import Workload
from bench.workloads import WORKLOADS, conv_relu, encoder_layer


@dataclass(frozen=True)
class Family:
    build: Callable[[int], Workload]
    unit: str  # what a size counts
    sizes: tuple[int, ...]  # compiled by default; tenfold pairs among them judge growth
    timed: int  # the size that is run, to learn what rules are worth


def _workload(fn: Callable[..., object], inputs: str, weights: str = "") -> Workload:
    return Workload(fn, "block", inputs, weights, "0", {}, "float32")


def chain(steps: int) -> Workload:
    def fn(xp, x):
        y = x
        for i in range(steps):
            # Each factor differs, so that no two kernels share a price or code.
            y = xp.tanh(y) if i % 3 == 0 else y + x if i % 3 == 1 else y * (1 + i / (4 * steps))
        return y

    return _workload(fn, "x[1024,1024]")


def diamonds(count: int) -> Workload:
    def fn(xp, x):
        for _ in range(count):
            x = x + xp.tanh(x) / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1)
        return x

    return _workload(fn, "x[1024,1024]")


def matrices(products: int) -> Workload:
    def fn(xp, y, *factors):
        for factor in factors:
            y = y @ factor
        return y

    # Uneven extents, so that the order of the products matters.
    n = [(512, 384, 448, 16, 320, 48, 256)[i % 7] for i in range(products + 2)]
    return _workload(fn, " ".join(f"m{i}[{n[i]},{n[i + 1]}]" for i in range(products + 1)))


def stencil(sweeps: int) -> Workload:
    def fn(xp, x):
        for _ in range(sweeps):
            x = (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) * 0.25
        return x

    side = 1024 + 2 * sweeps
    return _workload(fn, f"x[{side},{side}]")


def convolutions(layers: int) -> Workload:
    def fn(xp, x, *weights):
        for w, b in zip(weights[::2], weights[1::2], strict=True):
            x = conv_relu(xp, xp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), w, b)
        return x

    weights = " ".join(f"w{i}[3,3,64,64] b{i}[64]" for i in range(layers))
    return _workload(fn, "x[1,56,56,64]", weights)


def encoder(layers: int) -> Workload:
    shapes = WORKLOADS["encoder_layer"].weights

    def fn(xp, x, *weights):
        for first in range(0, len(weights), len(shapes)):
            x = encoder_layer(xp, x, *weights[first : first + len(shapes)])
        return x

    specs = (f"{k}_{i}{list(shape)}" for i in range(layers) for k, shape in shapes.items())
    return _workload(fn, "x[128,768]", " ".join(specs))


FAMILIES = {
    "chain": Family(chain, "steps", (3, 30, 300, 3000), 30),
    "diamonds": Family(diamonds, "diamonds", (1, 3, 30), 3),
    "matrices": Family(matrices, "products", (2, 5, 50), 5),
    "stencil": Family(stencil, "sweeps", (1, 4, 40), 4),
    "convolutions": Family(convolutions, "layers", (1, 2, 20), 2),
    "encoder": Family(encoder, "layers", (1, 10, 12, 100), 1),
}

# Programs of one size, large enough for the rules that cut products in blocks. They are only timed.
SINGLES = {
    "gram": Family(lambda _: _workload(lambda xp, a: a @ a.T, "a[1500,500]"), "", (), 1),
    "square": Family(
        lambda _: _workload(lambda xp, a, b: a @ b, "a[2048,2048] b[2048,2048]"), "", (), 1
    ),
    "conv_relu": Family(lambda _: WORKLOADS["conv_relu"], "", (), 1),
}
ALL = FAMILIES | SINGLES
