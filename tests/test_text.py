"""Whatever a user calls a tensor, a dimension, a rule or a file, it stays text."""

import json
import pickle
from html.parser import HTMLParser

import numpy as np
import pytest
from egglog import bindings

import eggtile as et
from tests.saving.export.callers import Binary, require, run

# Each would end a string, a comment, a line or a format, in one language or another.
NAMES = [
    "a \"b\" 'c'",
    "line\nbreak\r(panic)\n#error\u2028",
    "back\\slash\\",
    "*/ ??/ /* // ;",
    "%s %n @x {0} {",
    "nul\0\x1b[2J",
    "</script><script>&amp;<!--",
    "é名\U0001f95a\udcff",
]
EVERYTHING = "".join(NAMES)
DIMENSIONS = ["é", "名", "int", "a·b"]  # Python allows each
RULE = "*/ %s {0} </script> 'é' ) ; #"  # a rule's name holds no quote, backslash or line break
X = np.linspace(-1, 1, 12, dtype="float32").reshape(3, 4)


def compiled(folder, names, file, rule, target):
    """A program with these names for its inputs and results, in a file of that name."""
    rules = folder / f"{file.replace('/', '|')}.egg"
    rules.write_text(f'(rewrite (Log (Exp x)) x :name "{rule}" :ruleset fast)', "utf-8")
    scope = {"np": np, "xs": [et.tensor(name, X.shape) for name in names]}
    exec(compile("ys = [np.log(np.exp(x)) * 2 for x in xs]", f"{file}.py", "exec"), scope)
    results = dict(zip(reversed(names), scope["ys"], strict=True))
    return et.optimize(results, target, rules=rules, math="fast")


def odd(folder, target):
    return compiled(folder, NAMES, EVERYTHING.replace("\0", ""), RULE, target)


def works(call):
    results = call({name: X + n for n, name in enumerate(NAMES)})
    assert list(results) == NAMES[::-1]
    for n, result in enumerate(results.values()):
        np.testing.assert_array_equal(result, (X + n) * 2)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return odd(tmp_path_factory.mktemp("rules"), "host")


@pytest.mark.parametrize("target", ["host", "cuda-sm80"])
def test_code_does_not_depend_on_names(tmp_path, target):
    plain = compiled(tmp_path, [f"x{n}" for n in range(len(NAMES))], "plain", "plain", target)
    assert odd(tmp_path, target).source() == plain.source()


def test_calls_files_and_pickles(program, tmp_path):
    program.save(path := tmp_path / EVERYTHING.replace("/", "").replace("\0", ""))
    for each in (program, et.load(path), et.load(path, threads=1)):
        works(each)
        assert each.stats["rules"][RULE]["uses"] == len(NAMES)
    works(lambda inputs: pickle.loads(pickle.dumps(program))(**inputs))


def test_what_is_printed_is_printable(program):
    for text in (repr(program), program.explain(), program.explain(RULE), program.explain("tile")):
        assert text.replace("\n", "").isprintable()
        assert not any(line.startswith(("break", "#error")) for line in text.splitlines())
    assert RULE in program.explain() and "é名" in repr(program)


def test_the_report(program, tmp_path):
    class Page(HTMLParser):
        tags, text = frozenset(), ""

        def handle_starttag(self, tag, attributes):
            self.tags |= {tag}

        def handle_data(self, data):
            self.text += data

        def handle_comment(self, data):
            pytest.fail(f"a comment: {data}")

    program.report(tmp_path / "report.html")
    (page := Page()).feed((tmp_path / "report.html").read_text("utf-8"))
    assert "script" not in page.tags and "table" in page.tags
    assert all(name in page.text for name in (*filter(str.isprintable, NAMES), RULE))
    assert page.text.replace("\n", "").replace("\xa0", "").isprintable()


@pytest.mark.parametrize("layer", ["algebra", "schedule"])
def test_the_e_graph(program, tmp_path, layer):
    program.egraph(tmp_path / "e.json", layer)
    assert json.loads((tmp_path / "e.json").read_text("utf-8"))["nodes"]
    program.egraph(tmp_path / "e.egg", layer)
    egraph = bindings.EGraph()
    egraph.run_program(*egraph.parse_program((tmp_path / "e.egg").read_bytes().decode()))


def test_a_mistake_in_an_oddly_named_file(tmp_path):
    path = tmp_path / "a> (b) 'é' \\ {0} %s\udcff.egg"
    path.write_text('\n(rewrite (Log x) (Sum (last-axis) x) :name "r" :ruleset fast)')
    with pytest.raises(et.Error) as caught:
        et.optimize(np.log(et.tensor("x", X.shape)), rules=path, math="fast")
    assert str(caught.value).startswith(f'{path}:2: rule "r"')


def test_an_export(program, tmp_path):
    binary = Binary(tmp_path, "host", {"odd": program})
    works(lambda given: dict(zip(program.outputs, binary("odd", *given.values())[2], strict=True)))


def test_the_header_of_an_export_for_a_gpu(tmp_path):
    require("gcc")
    odd(tmp_path, "cuda-sm80").export(tmp_path)
    run("gcc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", "model.h", folder=tmp_path)
    assert (tmp_path / "model.cu").read_bytes().isascii()
    assert (tmp_path / "model.c").read_bytes().isascii()


@pytest.mark.parametrize("target", ["host", "cuda-sm80"])
def test_dimensions(tmp_path, target):
    results = tuple(et.tensor(name, (name,))[1:] * 2 for name in DIMENSIONS)
    program = et.optimize(results, target, disable="tiling")
    program.save(tmp_path / "saved")
    assert et.load(tmp_path / "saved", target).inputs == program.inputs
    if target != "host":
        assert ".entry" in program.source("ptx")
        return
    sizes = range(2, 2 + len(DIMENSIONS))
    given = [np.arange(n, dtype="float32") for n in sizes]
    from_c = Binary(tmp_path, "host", {"odd": program})("odd", *given, dims=sizes).results
    for results in (program(dict(zip(DIMENSIONS, given, strict=True))), from_c):
        for got, x in zip(results, given, strict=True):
            np.testing.assert_array_equal(got, x[1:] * 2)


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_other_text_is_no_dimension(name):
    with pytest.raises(et.Error, match="is not a dimension"):
        et.tensor("x", (name,))
