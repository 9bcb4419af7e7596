"""The boundary with PyTorch: layouts, aliasing, options, errors, and what it is left to run."""

import subprocess
import sys

import pytest

import eggtile as et
from tests.torch_backend.oracle import F, close, compiled, programs, torch


def test_importing_eggtile_does_not_import_torch():
    script = "import sys, eggtile; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_layouts_are_kept():
    def fn(image, brain, row, gaps, nothing):
        return image + 1, brain * brain, row - 1, gaps * 2, nothing + 1

    arguments = (
        torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        torch.randn(3, 4).bfloat16().T,
        torch.randn(4).expand(3, 4),
        torch.randn(6, 6)[1::2, 1:],
        torch.randn(0, 3),
    )
    close(compiled(fn)(*arguments), fn(*arguments), check_stride=True)
    (program,) = programs()
    shapes = [spec.shape for spec in program.inputs.values()]
    assert shapes[:3] == [(2, 4, 5, 3), (3, 4), (1, 4)]  # as they lie in memory
    arguments[0].resize_(999)  # which `.numpy()` would have ruled out


def test_results_alias_as_in_eager():
    def fn(x, total):
        y = x + 1
        total[1:].add_(y[0, 1:])
        return y, y.T[1], y.clone(), x[0], x.clone()

    x, total = torch.zeros(3, 3), torch.zeros(3)
    y, view, clone, first, copy = compiled(fn)(x, total)
    y += 1
    x -= 1
    assert [t.flatten()[0].item() for t in (view, clone, first, copy)] == [2, 1, -1, 0]
    assert total.tolist() == [0, 1, 1]


def test_an_index_out_of_range_is_an_error():
    fn, table = compiled(lambda i, table: F.embedding(i, table)), torch.randn(4, 2)
    for index in 4, -1:
        with pytest.raises(IndexError, match=rf"test_calls.py:\d+: index {index} is out of range"):
            fn(torch.tensor([0, index]), table)
    close(fn(torch.tensor([0, 3]), table), table[[0, 3]])


def test_what_is_lacking_runs_in_pytorch_and_is_told_once():
    def fn(x):
        a, b = (x * 2).sort().values, torch.fft.rfft(x + 1).abs()
        return a[:, :3] + b

    x = torch.randn(2, 4)
    with pytest.warns(UserWarning, match=r"(?s)test_calls.py:\d+: aten.sort.*complex64") as told:
        close(compiled(fn)(x), fn(x))
    assert sum("eggtile" in str(warning.message) for warning in told) == 1
    assert len(programs()) == 2  # one before both, and one after
    close(compiled(lambda x: x.sort().values)(x), x.sort().values)


def test_sizes_that_depend_on_the_data():
    def fn(x):
        return x[x > 0].sum() * x

    x = torch.randn(9)
    with pytest.warns(UserWarning, match="depends on the data"):
        close(compiled(fn)(x), fn(x))
    assert len(programs()) == 2


def test_a_use_that_tracing_declines():
    def fn(x):
        return (x * 2)[:, ::2].as_strided((2,), (2,)) + 1

    x = torch.randn(3, 4)
    with pytest.warns(UserWarning, match="aten.as_strided"):
        close(compiled(fn)(x), fn(x))


def test_options_reach_the_compiler():
    x = torch.randn(8)
    close(compiled(lambda x: x.exp() + 1, disable="fusion")(x), x.exp() + 1)
    assert len(programs()[0].kernels) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"frozen": True}}, "unknown option 'frozen'. The options are freeze, target"),
        ({"options": {"freeze": "yes"}}, "True or False"),
        ({"options": {"math": "loose"}}, "torch.compile.*math must be"),
        ({"mode": "max-autotune"}, "no mode"),
    ],
)
def test_bad_options(arguments, message):
    with pytest.raises(et.Error, match=message):
        torch.compile(lambda x: x + 1, backend="eggtile", **arguments)(torch.ones(2))


@pytest.mark.parametrize("divide", [torch.floor_divide, torch.remainder, torch.fmod])
def test_an_integer_division_by_zero_raises(divide):
    ours, a = compiled(lambda a, b: divide(a, b)), torch.tensor([7, -7, 9])
    close(ours(a, a - 1), divide(a, a - 1))
    with pytest.raises(ValueError, match="ZeroDivisionError"):
        ours(a, a - 9)
