import ctypes
import gc

import pytest

from eggtile.backends.llvm.machine import CustomModule, assembly, compile_ir, linked, load
from eggtile.errors import Error
from eggtile.targets import Target

SQUARE = """
define void @square(ptr %p) {
  %x = load <16 x float>, ptr %p, align 4
  %y = fmul <16 x float> %x, %x
  store <16 x float> %y, ptr %p, align 4
  ret void
}
"""

COPY_TABLE = """
@table = private constant [2 x i64] [i64 5, i64 7]
declare ptr @memcpy(ptr, ptr, i64)
define void @copy(ptr %p, i64 %bytes) {
  call ptr @memcpy(ptr %p, ptr @table, i64 %bytes)
  ret void
}
"""


@pytest.mark.parametrize(
    "target, register",
    [
        (Target("x86-64-v2"), "xmm"),
        (Target("x86-64-v3"), "ymm"),
        (Target("x86-64-v4"), "zmm"),
        (Target("x86-64-v4").replace(cpu="sapphirerapids"), "zmm"),
        (Target("x86-64-v3").replace(cpu="sapphirerapids"), "ymm"),
        (Target("x86-64-v3").replace(features=[]), "xmm"),
    ],
)
def test_features_decide_the_registers(target, register):
    text = assembly(SQUARE, target)
    assert [name for name in ("xmm", "ymm", "zmm") if name in text] == [register]


def test_loaded_code_reaches_its_tables_and_the_c_library():
    library = load(compile_ir(COPY_TABLE, Target("host")), ["copy"])
    out = (ctypes.c_int64 * 2)()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library["copy"])(out, 16)
    assert list(out) == [5, 7]


@pytest.mark.parametrize("text", ["nonsense", "define i32 @f() {\n%x = add i32 %x, 1\nret i32 %x}"])
def test_bad_ir_is_an_error(text):
    with pytest.raises(Error, match="LLVM refused"):
        compile_ir(text, Target("host"))


@pytest.mark.parametrize(
    "line, cause",
    [("%x = add i32 %x, 1", "own value"), ('call void asm sideeffect "nop", ""()', "assembly")],
)
def test_a_users_bad_module_is_an_error_and_no_more(line, cause):
    theirs = CustomModule("mine", "f", f"define void @f() {{\n{line}\nret void\n}}")
    for _ in range(3):
        with pytest.raises(Error, match=f"code of mine: .*{cause}"):
            linked("declare void @f()", [theirs], Target("host"))
        gc.collect()  # which would free a module that had outlived its context


def test_a_bad_object_is_an_error():
    code = compile_ir(COPY_TABLE, Target("host"))
    unresolved = compile_ir(COPY_TABLE.replace("memcpy", "no_such_function"), Target("host"))
    for bad, symbol in [(code[:200], "copy"), (code, "absent"), (unresolved, "copy")]:
        with pytest.raises(Error, match="LLVM refused"):
            load(bad, [symbol])


@pytest.mark.parametrize(
    "name, magic",
    [
        ("x86-macos", "cffaedfe07000001"),
        ("x86-windows", "6486"),
        ("x86-32-linux", "7f454c4601"),
        ("x86-32-windows", "4c01"),
        ("aarch64-linux", "7f454c4602"),
        ("aarch64-macos", "cffaedfe0c000001"),
        ("aarch64-windows", "64aa"),
    ],
)
def test_each_system_gets_its_kind_of_object(name, magic):
    assert compile_ir(SQUARE, Target(name)).hex().startswith(magic)


def test_the_name_of_an_arm_cpu_brings_no_instruction():
    text = "define void @f(ptr %p) nounwind {\natomicrmw add ptr %p, i64 1 seq_cst\nret void\n}"
    assert "ldadd" in assembly(text, Target("aarch64-neoverse-v1"))
    assert "ldadd" not in assembly(text, Target("aarch64,cpu=neoverse-v1"))


def test_a_gpu_is_not_for_llvm():
    with pytest.raises(Error, match="CPUs only"):
        compile_ir(SQUARE, Target("nvgpu"))
