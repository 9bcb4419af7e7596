"""A PDE solver that was written for NumPy alone, and runs compiled once `solve` is jitted."""

from dataclasses import dataclass

import numpy as np

import eggtile


@dataclass
class Plate:
    dx: float
    diffusivity: float


def laplacian(u, dx):
    out = np.zeros(u.shape)
    neighbours = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    out[1:-1, 1:-1] = (neighbours - 4 * u[1:-1, 1:-1]) / dx**2
    return out


def step(u, plate, dt):
    """Heun's method, with the edges held at their temperatures."""
    first = plate.diffusivity * laplacian(u, plate.dx)
    second = plate.diffusivity * laplacian(u + dt * first, plate.dx)
    return u + dt / 2 * (first + second)


def solve(u, plate, steps):
    for _ in range(steps):
        u = step(u, plate, dt=plate.dx**2)
    return u


if __name__ == "__main__":
    start, plate = np.zeros((200, 200)), Plate(dx=1 / 200, diffusivity=0.1)
    start[0] = 100
    compiled, plain = eggtile.jit(solve)(start, plate, 500), solve(start, plate, 500)
    print(f"mean temperature {compiled.mean():.4f}, {abs(compiled - plain).max():.1e} from NumPy's")
