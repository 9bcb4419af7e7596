"""The way into LLVM: from IR to an object file or assembly, and from an object file to memory."""

import os
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from eggtile.backends.llvm import architectures
from eggtile.errors import Error, InvalidValue, located
from eggtile.process import headroom
from eggtile.process.interrupts import interruptible
from eggtile.targets import Target

# A fork waits for this lock, so that no child inherits LLVM in the middle of a change.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )

_ASSEMBLY = re.compile(r'^(module|[^"@;\n]*) asm ', re.MULTILINE)

# Memory that must be free: to load anything, for each byte loaded, and for each byte of IR.
_LOADER_BYTES = 4 << 20
_LOADED_GROWTH = 4
_COMPILED_GROWTH = 64  # LLVM takes about a third of that

_unused: list[Any] = []  # LLVM objects to close, last first, as soon as the lock is free


class LinkedObject:
    """Code in memory. Its addresses, `code[symbol]`, are good for as long as it lives."""

    def __init__(self, jit: Any, tracker: Any) -> None:
        self._tracker = tracker
        weakref.finalize(self, _discard, jit, tracker).atexit = False

    def __getitem__(self, symbol: str) -> int:
        return int(self._tracker[symbol])


def compile_ir(text: str, target: Target) -> bytes:
    """A position-independent object file. No IR passes run: the text is already as we want it."""
    return interruptible(_emit, text, target)


def _emit(text: str, target: Target) -> bytes:
    with _prepared(text, target) as (machine, module):
        return bytes(machine.emit_object(module))


class CustomModule(NamedTuple):
    """A module that holds a custom op's code."""

    operation: str
    entry: str
    text: str


def linked(text: str, others: Sequence[CustomModule], target: Target) -> str:
    """The IR with these modules in it, each optimised and keeping its names to itself."""
    with _prepared(text, target) as (machine, module):
        for other in others:
            try:
                _link(module, other.text, partial(_optimize, other.entry, machine))
            except RuntimeError as error:
                cause = f"LLVM refused the code of {other.operation}: {error}"
                raise InvalidValue(located(cause)) from None
        return _hiding(module, [other.entry for other in others])


def with_steps(text: str, steps: str, tasks: Iterable[str], target: Target) -> str:
    """The IR of some tasks, with the module that runs them. Only the latter is optimised."""
    with _prepared(steps, target) as (machine, module):
        _run_passes(machine, True, module)
        steps = architectures.branchless(str(module), target)
    with _prepared(text, target) as (_, module):
        _link(module, steps)
        return _hiding(module, tasks)


def _optimize(entry: str, machine: Any, module: Any) -> None:
    module.verify()
    if _ASSEMBLY.search(str(module)):  # on which LLVM would end the process
        raise RuntimeError("inline assembly is not supported. Call an intrinsic.")
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != entry:
            value.linkage = "internal"
    _run_passes(machine, False, module)


def _run_passes(machine: Any, is_scalar: bool, module: Any) -> None:
    """Code that `is_scalar` may have its neighbouring instructions joined in vectors."""
    module.verify()
    with llvm.create_pipeline_tuning_options(speed_level=2) as tuning:
        if is_scalar:
            tuning.slp_vectorization = True
        with (
            llvm.create_pass_builder(machine, tuning) as builder,
            builder.getModulePassManager() as passes,
        ):
            passes.run(module, builder)


def joined(text: str, others: Iterable[str], hidden: Iterable[str], target: Target) -> str:
    """The IR with these modules in it as they are, but that the `hidden` functions are internal."""
    with _prepared(text, target) as (_, module):
        for other in others:
            _link(module, other)
        return _hiding(module, hidden)


def _link(module: Any, text: str, prepare: Callable[[Any], None] = lambda _: None) -> None:
    """A context frees its modules, so one that fails to link is closed before that."""
    with llvm.parse_assembly(text, module._context) as theirs:
        theirs.triple, theirs.data_layout = module.triple, module.data_layout
        prepare(theirs)
        module.link_in(theirs)


def _hiding(module: Any, functions: Iterable[str]) -> str:
    for name in functions:
        module.get_function(name).linkage = "internal"
    return str(module)


def assembly(text: str, target: Target) -> str:
    with _prepared(text, target) as (machine, module):
        return str(machine.emit_assembly(module))


def load(code: bytes, symbols: Iterable[str]) -> LinkedObject:
    """Link an object file for this machine against the process, and look up `symbols`."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    with (
        headroom.Needed("loading code", _LOADER_BYTES + _LOADED_GROWTH * len(code)),
        _inside_llvm(),
    ):
        # JITLink keeps an object's sections together, which the small code model needs.
        jit = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        try:
            return LinkedObject(jit, builder.link(jit, "eggtile"))
        except BaseException:
            jit.close()
            raise


@contextmanager
def _prepared(text: str, target: Target) -> Iterator[tuple[Any, Any]]:
    """A target machine and the verified module, in a context of its own so that all is freed."""
    triple, cpu, flags = architectures.machine_spec(target)
    with (
        headroom.Needed("LLVM", headroom.COMPILER + _COMPILED_GROWTH * len(text)),
        _inside_llvm(),
        llvm.Target.from_triple(triple) as family,
        family.create_target_machine(cpu, flags, opt=2, reloc="pic", codemodel="small") as machine,
        machine.target_data as layout,
        llvm.create_context() as context,
        llvm.parse_assembly(architectures.tuned(text, target), context) as module,
    ):
        module.triple = triple
        module.data_layout = str(layout)
        module.verify()
        yield machine, module


@contextmanager
def _inside_llvm() -> Iterator[None]:
    with _lock:
        _initialize()
        try:
            yield
        except RuntimeError as error:
            raise Error(f"LLVM refused the code: {error}") from None
        finally:
            _close_unused()


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _discard(*objects: Any) -> None:
    """The garbage collector calls this from anywhere, so it must not wait for the lock."""
    _unused.extend(objects)
    if _lock.acquire(blocking=False):
        try:
            _close_unused()
        finally:
            _lock.release()


def _close_unused() -> None:
    while _unused:
        _unused.pop().close()
