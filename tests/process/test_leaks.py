"""Nothing grows without bound. `usage.py` makes the same measurements over a longer run."""

import json

import pytest

from tests.runtime import programs

pytestmark = pytest.mark.usefixtures("cache_folder")

SCRIPT = """
    import json
    import eggtile as et
    from eggtile.runtime import named
    from eggtile.backends.llvm import machine
    from tests.process.usage import caller, compile_and_drop, usage

    def growth(step, warm, count):
        for n in range(warm):
            step(n)
        before = usage()
        for n in range(warm, warm + count):
            step(n)
        return {name: value - before[name] for name, value in usage().items()}

    named._REMEMBERED = 16  # shapes
    source = programs.loop("x", "store i64 %i, ptr %x", 1)
    print(json.dumps({
        "compiles": growth(compile_and_drop, 5, 10),
        "loads": growth(lambda n: et.jit(lambda x: x + 1)(np.ones(3)), 20, 100),
        "uses of LLVM": growth(lambda n: machine.compile_ir(source, programs.HOST), 20, 100),
        "calls": growth(caller(), 200, 2000),  # five each
    }))
"""


def test_nothing_grows():
    for what, growth in json.loads(programs.run_python(SCRIPT)).items():
        assert growth["files"] == 0 and growth["threads"] <= 0, (what, growth)
        assert growth["objects"] < 10 and growth["mappings"] < 10, (what, growth)
        assert growth["MiB"] < 3, (what, growth)
