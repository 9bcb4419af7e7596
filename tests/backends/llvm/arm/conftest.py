import pytest

from eggtile import Target
from eggtile.runtime import entry
from tests.backends.llvm.arm.emulator import MACHINES, Emulator


@pytest.fixture(scope="session")
def emulators():
    started = {}
    yield started
    for emulator in started.values():
        emulator.close()


@pytest.fixture
def target(request, emulators, monkeypatch, tmp_path_factory):
    """The target of the machine that the parameter names. Programs then run on its emulator."""
    machine = MACHINES[request.param]
    if missing := machine.missing():
        pytest.skip(f"{' and '.join(missing)} must be installed, as .ci/run does")
    if machine not in emulators:
        emulators[machine] = Emulator(machine, tmp_path_factory.mktemp(request.param))
    emulator = emulators[machine]
    monkeypatch.setattr(entry, "link", emulator.link)
    before = emulator.runs
    yield Target(machine.target)
    assert emulator.runs > before, "nothing ran on the emulator"
