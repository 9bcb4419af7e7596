"""Whole modules through `torch.compile`: inference, training, and sizes that change."""

import copy

from tests.torch_backend.oracle import F, close, compiled, nn, programs, torch

NEAR = {"rtol": 1e-4, "atol": 1e-5}


class Decoder(nn.Module):
    """One layer of a language model, whose embedding is tied to its head."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(20, 8), nn.LayerNorm(8)
        self.qkv, self.head = nn.Linear(8, 24), nn.Linear(8, 20, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens, keys, values):
        q, k, v = (
            self.qkv(self.norm(self.embed(tokens))).view(1, -1, 6, 4).transpose(1, 2).chunk(3, 1)
        )
        keys, values = torch.cat([keys, k], 2), torch.cat([values, v], 2)
        mixed = F.scaled_dot_product_attention(q, keys, values).transpose(1, 2).flatten(2)
        return self.head(F.gelu(mixed)), keys, values


@torch.no_grad()
def test_a_growing_cache_has_one_program():
    model = Decoder()
    step = compiled(model, freeze=True)
    keys, values = torch.randn(1, 2, 2, 4), torch.randn(1, 2, 2, 4)
    for cache in keys, values:
        torch._dynamo.mark_dynamic(cache, 2)
    for token in range(6):
        arguments = torch.tensor([[token]]), keys, values
        _, keys, values = results = step(*arguments)
        close(results, model(*arguments), **NEAR)
    (program,) = programs()
    assert len(program.inputs) == 3
    assert "test_modules.py:" in program.explain()


def test_training_matches_eager():
    model = nn.Sequential(
        nn.Conv2d(2, 3, 3, bias=False),
        nn.BatchNorm2d(3),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(12, 4),
    )
    twin, x, classes = copy.deepcopy(model), torch.randn(5, 2, 6, 6), torch.randint(4, (5,))
    for module, forward in (model, compiled(model)), (twin, twin):
        optimiser = torch.optim.SGD(module.parameters(), 0.1)
        torch.manual_seed(1)
        for _ in range(3):
            optimiser.zero_grad()
            F.cross_entropy(forward(x), classes).backward()
            optimiser.step()
    close(model.state_dict(), twin.state_dict(), **NEAR)
    assert len(programs()) == 2  # dropout does not cut the forward graph


def test_an_optimiser_step():
    ours = nn.Parameter(torch.randn(7))
    theirs = copy.deepcopy(ours)
    eager, optimiser = (torch.optim.AdamW([p], 0.1) for p in (theirs, ours))
    step = torch.compile(optimiser.step, backend="eggtile")
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(7)
        step(), eager.step()
    close(ours, theirs, **NEAR)
    assert programs()


def test_sizes_that_were_equal_may_part():
    fn = compiled(lambda a, b: a.sum() + b, dynamic=True)
    with torch.fx.experimental._config.patch(use_duck_shape=False):
        for m, n in (3, 3), (4, 4), (4, 6), (5, 2), (7, 7):
            a, b = torch.arange(m), torch.arange(n)
            close(fn(a, b), a.sum() + b)
    assert len(programs()) == 2


def test_an_integer_argument_varies():
    def fn(x, n):
        return x * n + torch.arange(n, n + 3), n + 1

    ours, x = compiled(fn), torch.arange(3)
    for n in 2, 5, 6, 70:
        close(ours(x, n), fn(x, n))
    assert len(programs()) == 2  # for the first value, and for any


def test_a_program_for_each_size_where_names_are_refused(monkeypatch):
    from eggtile.torch_backend import subgraphs

    monkeypatch.setattr(subgraphs, "_FIXED", 2)
    fn = compiled(
        lambda x: x + 2 ** x.shape[0] % 7 + torch.sym_int(x.shape[0] ** 0.5), dynamic=True
    )
    for n in 3, 4, 5, 4:
        close(fn(torch.arange(n)), torch.arange(n) + 2**n % 7 + int(n**0.5))
    assert [next(iter(p.inputs.values())).shape for p in programs()] == [(4,), (5,)]


def test_a_size_that_has_to_be_even():
    def fn(x):
        return torch.cat([x, F.interpolate(F.avg_pool1d(x, 2), scale_factor=2)], 1)

    ours = compiled(fn, dynamic=True)
    for n in 4, 10, 6:
        x = torch.randn(1, 1, n)
        close(ours(x), fn(x))
    assert len(programs()) == 1
