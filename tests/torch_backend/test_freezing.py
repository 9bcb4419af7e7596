"""Frozen weights are constants, and never the wrong ones."""

import gc
import weakref

import pytest

from tests.torch_backend.oracle import close, compiled, nn, programs, torch

X = torch.linspace(-1, 1, 12).view(3, 4)


@torch.no_grad()
def test_weights_are_inputs_by_default():
    model = nn.Linear(4, 5)
    ours = compiled(model)
    ours(X)
    model.weight.data.mul_(2)
    close(ours(X), model(X))
    (program,) = programs()
    assert len(program.inputs) == 3


@torch.no_grad()
def test_each_instance_has_its_own_weights():
    call = compiled(lambda model, x: model(x), freeze=True)
    first, second = nn.Linear(4, 5), nn.Linear(4, 5)
    for model in first, second, first, second:
        close(call(model, X), model(X))
    assert [len(program.inputs) for program in programs()] == [1, 1]
    gone = weakref.ref(second.weight)
    del model, second
    gc.collect()
    assert gone() is None
    assert len(programs()) == 1


@torch.no_grad()
def test_changes_are_noticed():
    model = nn.Linear(4, 5)
    ours = compiled(model, freeze=True)
    for change in (
        lambda: None,
        lambda: model.load_state_dict(nn.Linear(4, 5).state_dict()),
        lambda: setattr(model.weight, "data", torch.randn(5, 4)),
        lambda: model.weight.add_(1),
    ):
        change()
        close(ours(X), model(X))
    assert len(programs()[-1].inputs) == 2  # the weight that keeps changing is no longer frozen


def test_writes_that_pytorch_does_not_count():
    model = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5))
    ours, optimiser = compiled(model, freeze=True), torch.optim.Adam(model.parameters(), fused=True)
    for change in lambda: None, optimiser.step, lambda: model[0].weight.data.mul_(2):
        model.train()(X).sin().sum().backward()  # this writes the running statistics
        change()
        model.eval()
        with torch.no_grad():
            close(ours(X), model(X))


def test_weights_made_in_inference_mode():
    with torch.inference_mode():
        model = nn.Linear(4, 5)
        close(compiled(model, freeze=True)(X), model(X))


@torch.no_grad()
def test_batch_norm_is_folded_into_the_convolution():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).eval()
    model[1].running_var.uniform_(1, 2), model[1].running_mean.normal_()
    x = torch.randn(1, 3, 12, 12)
    close(compiled(model, freeze=True)(x), model(x))
    operations = {name for kernel in programs()[0].kernels for name in kernel.operations}
    assert not operations & {"sqrt", "divide", "subtract"}


@torch.no_grad()
def test_programs_share_packed_weights():
    from eggtile.torch_backend.sharing import _BUFFERS

    model, x = nn.Linear(64, 64, bias=False), torch.randn(64, 64)
    gc.collect()
    before = len(_BUFFERS)
    for fn in (lambda x: model(x), lambda x: model(x).relu()):
        close(compiled(fn, freeze=True)(x), fn(x))
    assert (len(programs()), len(_BUFFERS) - before) == (2, 1)


def test_nothing_is_frozen_while_gradients_are_recorded():
    model = nn.Linear(4, 5)
    with pytest.warns(UserWarning, match="no_grad"):
        compiled(model, freeze=True)(X).sum().backward()
    close(model.weight.grad, X.sum(0).expand(5, 4))
