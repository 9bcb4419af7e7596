"""Random masks on indices, in the many ways that people spell them, and programs that use them."""

import random

import numpy as np


def random_mask(pick, n, m):
    """A function of the row and column indices, which may be traced or plain."""
    w, b, shift = pick([3, 9, 20]), pick([8, 16, 25]), pick([0, 0, m - n, -5, 7])
    return pick(
        [
            lambda i, j: j <= i + shift,
            lambda i, j: ~(i + shift < j),
            lambda i, j: i < j,
            lambda i, j: (j <= i) & (j > i - w),
            lambda i, j: abs(i - j) <= w / 2,
            lambda i, j: i // b == j // b,
            lambda i, j: (j // b <= i // b) & (i // b - j // b < 2),
            lambda i, j: (j <= i) | (j < b),
            lambda i, j: (j < 2) | ((j <= i) & (i - j < w)),
            lambda i, j: (j % (2 * b) < b) & (i >= 0),
            lambda i, j: np.maximum(i, b) >= j,
            lambda i, j: 2 * i + j < m,
            lambda i, j: (i - j).astype("float32") >= 0,
            lambda i, j: (j - i).astype("uint8") < 128,  # which wraps
        ]
    )


def softmax(s):
    e = np.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


USES = {
    "where": lambda keep, s, v: softmax(np.where(keep, s, -np.inf)) @ v,
    "inverted": lambda keep, s, v: softmax(np.where(keep.astype("int8") == 0, -np.inf, s) / 2) @ v,
    "added": lambda keep, s, v: softmax(s + np.where(keep, 0, -np.inf).astype(s.dtype)) @ v,
    "sum of weights": lambda keep, s, v: np.exp(
        (x := np.where(keep, s, -np.inf)) - x.max(-1, keepdims=True)
    ).sum(-1),
    "product": lambda keep, s, v: (s * keep) @ v,
    "turned": lambda keep, s, v: v.T @ np.where(keep, s, 0).mT,
    "reversed": lambda keep, s, v: np.where(keep, s, 0)[..., ::-1, ::2] @ v[::2],
    "padded": lambda keep, s, v: np.pad(np.where(keep, s, 0)[0], ((3, 0), (0, 40))).sum(-1),
    "columns": lambda keep, s, v: np.where(keep, s, np.inf).min(-2),
    "all": lambda keep, s, v: (s.astype("int32") * keep).sum(),
    "both": lambda keep, s, v: (np.where(keep, s, 0).sum(-1), np.where(keep, 0, s).sum(-1)),
    "result": lambda keep, s, v: np.where(keep, s @ v @ v.T, 5),
    "results": lambda keep, s, v: (np.where(keep, np.exp(s), -1), np.where(keep, s, 0) + 1),
}


def random_masked(seed):
    """A function, and its arguments. Every sum of them is exact, but for those of exponentials."""
    pick, data = random.Random(seed).choice, np.random.default_rng(seed)
    n, m = pick([40, 64, 97]), pick([64, 77, 130])
    mask, use, traced = random_mask(pick, n, m), pick([*USES.values()]), pick([False, True])

    def masked(q, k, v):
        like = {"like": q} if traced else {}
        i, j = np.arange(q.shape[-2], **like)[:, None], np.arange(k.shape[0], **like)
        return use(mask(i, j), q @ k.T, v)

    shapes = (pick([1, 2]), n, 8), (m, 8), (m, 24)
    return masked, [data.integers(-1, 2, shape).astype("float32") for shape in shapes]


def random_symmetric(seed):
    pick, data = random.Random(seed).choice, np.random.default_rng(seed)
    gram = pick([lambda a: a @ a.mT, lambda a: a.mT @ a, lambda a: (b := a[..., 1:] + 1) @ b.mT])
    ending = pick(
        [
            lambda g: g,
            lambda g: abs(3 - g).astype("float64") * g,
            lambda g: (g + 1, np.maximum(g, 0)),
            lambda g: g + np.arange(g.shape[-1], dtype=g.dtype),  # which is not symmetric
            lambda g: np.concatenate([g, g[..., :5]], -1),
        ]
    )
    shape = (*pick([(), (), (2,)]), pick([33, 70, 100]), pick([40, 72, 136]))
    dtype = pick(["float32", "float16", "int32", "float64"])
    return (lambda a: ending(gram(a))), [data.integers(-1, 2, shape).astype(dtype)]
