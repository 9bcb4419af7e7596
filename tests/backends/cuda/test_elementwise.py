"""Every function and cast in CUDA C: against NumPy in the emulator, and through NVRTC."""

import re
from functools import cache

import numpy as np
import pytest

import eggtile as et
from eggtile.backends.cuda.elementwise import apply, cast, constant
from eggtile.backends.cuda.nvrtc import compile_cuda
from eggtile.backends.cuda.prelude import with_prelude
from eggtile.backends.cuda.writer import Unit, Value, Writer, c_type
from eggtile.backends.executable import DeviceLaunch, Pointer
from eggtile.ir.dtypes import BOOL, BY_NAME, FLOAT32, FLOAT64, HALVES, INTEGERS, kind
from eggtile.ir.ops import FUNCTIONS
from tests.backends.cuda.emulator import Emulated
from tests.backends.scalar.elementwise_accuracy import (
    APPROXIMATE,
    HAS_WIDE_FLOAT,
    arguments,
    reference,
    samples,
    ulp_errors,
)
from tests.backends.scalar.elementwise_harness import assert_same, operand_dtypes
from tests.backends.scalar.test_elementwise import (
    TIES_ARE_OPEN,
    cast_sources,
    edge_values,
    operands,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SM80 = et.Target("cuda-sm80")
COMPUTED = [BOOL, *INTEGERS, FLOAT32, FLOAT64]
THREADS = 128


class Kernels:
    """A kernel for each name, from its operands' dtypes and `emit(writer, values)`."""

    def __init__(self, cases, preamble=""):
        unit, self.results = Unit(), {}
        kernels = [self._kernel(unit, name, *case) for name, case in cases.items()]
        self.source = with_prelude("\n\n".join([preamble, *unit.definitions.values(), *kernels]))
        self.emulated = Emulated(self.source)

    def _kernel(self, unit, name, dtypes, emit):
        w = Writer(unit)
        w.line(f"int i = blockIdx.x * {THREADS} + threadIdx.x;")
        y = emit(w, [Value(f"x{k}[i]", dtype) for k, dtype in enumerate(dtypes)])
        w.line(f"y[i] = {y.text};")
        self.results[name] = y.dtype
        inputs = "".join(f", const {c_type(dtype)}* x{k}" for k, dtype in enumerate(dtypes))
        head = f'extern "C" __global__ void k_{name}({c_type(y.dtype)}* y{inputs})'
        return f"{head} {{\n{w.text()}\n}}"

    def __call__(self, name, *args):
        blocks = -(-len(args[0]) // THREADS)
        arrays = [np.empty(blocks * THREADS, self.results[name])]
        arrays += [np.resize(a, blocks * THREADS) for a in args]
        pointers = tuple(Pointer(i, 0) for i in range(len(arrays)))
        launch = DeviceLaunch(f"k_{name}", blocks, THREADS, 0, (), pointers)
        self.emulated.launch(launch, [(a.ctypes.data, a.nbytes) for a in arrays])
        return arrays[0][: len(args[0])]


def case(name, dtypes):
    return dtypes, lambda w, args: apply(w, name, args)


def names_for(dtype):
    return [f.name for f in FUNCTIONS.values() if kind(dtype) in f.kinds]


@cache
def functions(dtype):
    cases = {name: case(name, operand_dtypes(name, dtype)) for name in names_for(dtype)}
    variants = {FLOAT32: ["exp_nonpositive", "exp_rough"], FLOAT64: ["exp_nonpositive"]}
    return Kernels(cases | {name: case(name, [dtype]) for name in variants.get(dtype, [])})


@cache
def casts():
    return Kernels(
        {
            f"{source}_{dtype}": ([source], lambda w, args, dtype=dtype: cast(w, args[0], dtype))
            for source in BY_NAME.values()
            for dtype in BY_NAME.values()
        }
    )


@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_exact_functions_give_numpys_bits(dtype):
    for name in names_for(dtype):
        if kind(dtype) == "f" and name in (*APPROXIMATE, "fma"):
            continue
        args = operands(name, dtype)
        got, want = functions(dtype)(name, *args), FUNCTIONS[name].numpy(*args)
        if name in TIES_ARE_OPEN and kind(dtype) == "f":
            numbers = ~(np.isnan(args[0]) | np.isnan(args[1])) | (name in ("maximum", "minimum"))
            numbers[: len(edge_values(dtype)) ** 2] = True  # libm's fmax varies on signalling NaN
            got, want = got[numbers] + 0, want[numbers] + 0
        assert_same(got, want, name)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("name", APPROXIMATE)
def test_within_four_ulp(name, dtype):
    if dtype == FLOAT64 and not HAS_WIDE_FLOAT:
        pytest.skip("np.longdouble is no wider than float64")
    args = arguments(name, dtype, 2000 if (name, dtype) == ("erf", FLOAT64) else 20_000)
    errors = ulp_errors(name, args, functions(dtype)(name, *args), reference(name, args))
    assert errors.max() <= 4, [a[errors.argmax()] for a in args]


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_fma_rounds_once(dtype):
    eps = np.finfo(dtype).eps
    assert functions(dtype)("fma", *np.array([[1 + eps], [1 - eps], [-1]], dtype)) == -eps * eps


def with_hardware_errors(exp2, reciprocal):
    """The functions that use approximate instructions, with those off by so many ULP. A negative
    power of two is still at most 1."""
    infinity = constant(np.inf, FLOAT32).text
    preamble = f"""
    DEVICE float off(float y, int by) {{
      return y > 0x1.1p-126f && y < 0x1.fp127f ? __uint_as_float(__float_as_uint(y) + by) : y;
    }}
    #define exp2_approx(x) min_nan(off(exp2_approx(x), {exp2}), x < 0 ? 1 : {infinity})
    #define reciprocal_approx(x) off(reciprocal_approx(x), {reciprocal})"""
    return Kernels({name: case(name, [FLOAT32]) for name in ("exp", "tanh")}, preamble)


@pytest.mark.parametrize(("exp2", "reciprocal"), [(2, -1), (-2, 1)])
def test_within_four_ulp_at_the_hardwares_worst(exp2, reciprocal):
    kernels = with_hardware_errors(exp2, reciprocal)
    spans = {"exp": [(-105, -85), (-2, 2), (87, 89)], "tanh": [(-1, 1), (0.6, 0.7), (1, 50)]}
    for name, ranges in spans.items():
        dense = [np.linspace(*ends, 100_000, dtype=FLOAT32) for ends in ranges]
        x = np.concatenate([*arguments(name, FLOAT32, 20_000), *dense])
        got = kernels(name, x)
        errors = ulp_errors(name, [x], got, reference(name, [x]))
        assert errors.max() <= 4, x[errors.argmax()]
        assert name != "tanh" or np.nanmax(abs(got)) == 1


def test_the_shorter_exponentials():
    for dtype in (FLOAT32, FLOAT64):
        x = -abs(np.append(samples(np.random.default_rng(0), dtype, 8000), edge_values(dtype)))
        assert_same(functions(dtype)("exp_nonpositive", x), functions(dtype)("exp", x), "exp")
    [x] = arguments("exp", FLOAT32, 20_000)
    errors = ulp_errors("exp", [x], functions(FLOAT32)("exp_rough", x), reference("exp", [x]))
    assert (errors <= 6 + 1.5 * np.fmin(abs(x), 104)).all()
    for name in ("exp", "exp_rough"):
        assert functions(FLOAT32)(name, np.float32([0, -np.inf])).tolist() == [1, 0]


@pytest.mark.parametrize("source", BY_NAME.values(), ids=str)
def test_casts(source):
    x = cast_sources(source)
    for dtype in BY_NAME.values():
        some = x if dtype in HALVES else x[:70_000]  # the rest are ties of 16-bit floats
        got, held = casts()(f"{source}_{dtype}", some), slice(None)
        if kind(source) == "f" and dtype in INTEGERS:
            whole, info = np.trunc(some.astype(FLOAT64)), np.iinfo(dtype)
            held = (whole >= info.min) & (whole < float(info.max + 1))
        by_way_of = FLOAT32 if {source, dtype} == set(HALVES) else source
        assert_same(got[held], some[held].astype(by_way_of).astype(dtype), f"to {dtype}")


def test_literals_have_their_value_and_type():
    values = {}
    for dtype in BY_NAME.values():
        edges = edge_values(FLOAT32 if dtype in HALVES else dtype).astype(dtype)
        some = samples(np.random.default_rng(0), dtype, 80) if dtype in (FLOAT32, FLOAT64) else []
        values[dtype] = np.array([*edges, *some], dtype)
    values[FLOAT32] = np.append(values[FLOAT32], np.float32(7.038531e-26))  # it rounds twice

    def emit(w, dtype):
        texts = [constant(value, dtype).text for value in values[dtype]]
        for text in texts:
            w.line(f"static_assert(Same<decltype({text}), {c_type(dtype)}>);")
        w.line(f"{c_type(dtype)} all[] = {{{', '.join(texts)}}};")
        return Value(f"all[i % {len(texts)}]", dtype)

    kernels = Kernels(
        {d.name: ([d], lambda w, _, d=d: emit(w, d)) for d in values},
        "template <class A, class B> constexpr bool Same = false;\n"
        "template <class A> constexpr bool Same<A, A> = true;",
    )
    for dtype, want in values.items():
        assert_same(kernels(dtype.name, want), want, dtype)
    assert compile_cuda(kernels.source, SM80, "ptx").count(b".entry") == len(values)
    assert [constant(v, FLOAT32).text for v in (0.1, -0.0, 2)] == ["0.1f", "-0.0f", "2.0f"]


@pytest.mark.sampled(6)
@pytest.mark.parametrize("dtype", [*COMPUTED, None], ids=lambda dtype: str(dtype or "casts"))
def test_nvrtc_compiles_them_to_registers_with_subnormals(dtype):
    kernels = casts() if dtype is None else functions(dtype)
    ptx = compile_cuda(kernels.source, SM80, "ptx").decode()
    assert ptx.count(".entry") == len(kernels.results)
    assert set(re.findall(r"(\w+)\.\S*(?:ftz|approx|local)", ptx)) <= {"ex2", "rcp"}
    if dtype in (None, FLOAT32):  # those with PTX of their own, which only the assembler reads
        assert compile_cuda(kernels.source, SM80).startswith(b"\x7fELF")


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_a_product_is_not_contracted(dtype):
    def emit(w, args):
        halved = apply(w, "divide", [args[2], constant(2, dtype)])
        return apply(w, "add", [apply(w, "multiply", args[:2]), halved])

    ptx = compile_cuda(Kernels({"sum": ([dtype] * 3, emit)}).source, SM80, "ptx").decode()
    # The assembler may fuse a sum that does not name its rounding.
    assert re.findall(r"\b(fma|add\.rn|add)\S*\.f\d+", ptx) == ["add.rn"]


def test_each_function_is_one_statement_and_defined_once():
    w, x = Writer(Unit()), Value("x", FLOAT32)
    for name in ("add", "maximum", "exp", "exp", "exp_nonpositive"):
        apply(w, name, [x] * (1 if name.startswith("exp") else 2))
    cast(w, x, HALVES[1])
    assert len(w.text().splitlines()) == 6
    assert list(w.unit.definitions) == ["exp_f32"]
