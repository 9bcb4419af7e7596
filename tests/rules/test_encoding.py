"""Sets of axes and regions have names, and one file knows their digits."""

import re
from pathlib import Path

import numpy as np
import pytest

import eggtile as et
from eggtile.ir.indexmap import axis_set
from eggtile.ir.limits import MAX_RANK
from eggtile.ir.regions import STREAM
from eggtile.saturate import rulebook

FOLDER = Path(et.__file__).parent / "rules"
FILES = sorted(FOLDER.rglob("*.egg"))
x = et.tensor("x", (4, 6))


def test_no_built_in_file_spells_hex():
    assert FILES
    assert [path.name for path in FILES if re.search(r"\b0x", path.read_text("utf-8"), re.I)] == []


def test_only_the_encoding_shifts_bits():
    shifting = [path.name for path in FILES if re.search("<<|>>", path.read_text("utf-8"))]
    assert shifting == ["encoding.egg"]


def test_the_constants_are_those_that_python_reads():
    value = {word: name.body for word, name in rulebook.visible().items()}
    assert value["last-axis"] == axis_set([2], 3)
    assert value["row-axis"] == axis_set([1], 3)
    assert value["matrix-axes"] == axis_set([1, 2], 3)
    assert value["stream"] == STREAM
    assert f"{value['all-loops']:x}" == "".join(f"{n:x}" for n in range(MAX_RANK, 0, -1))


def rewrites_the_total(tmp_path, text):
    """Whether the file's false rule, that a sum is a maximum, fires on a whole matrix's sum."""
    (path := tmp_path / "mine.egg").write_text(text)
    program = et.optimize(x.sum(keepdims=True), rules=[path], force=["lie"], trust_rules=True)
    return program(x=np.ones((4, 6), "float32")).item() == 1


@pytest.mark.parametrize("axes", ["0xFF", "255", "(matrix-axes)", "(| (axis -2) (last-axis))"])
def test_a_user_spells_a_set_of_axes_in_any_way(tmp_path, axes):
    rule = f'(rewrite (Sum {axes} x) (Max {axes} x) :name "lie" :ruleset exact)'
    assert rewrites_the_total(tmp_path, rule)


@pytest.mark.parametrize("name", ["matrix-axes", "stream", "full-digit", "at-place"])
@pytest.mark.parametrize(
    ("declaration", "guard"),
    [
        ("", "(= NAME (ndim x))"),
        ("(define (NAME t) (floating t))", "(NAME x)"),
        ("(define (wide NAME) (> (size NAME) 1))", "(wide x)"),
        ('(relation NAME (i64)) (rule () ((NAME 2)) :name "two" :ruleset analyse)', "(NAME 2)"),
    ],
)
def test_a_user_may_take_a_built_in_name(tmp_path, name, declaration, guard):
    """And `axis`, which is built on some of them, still means what it did."""
    text = f"""{declaration}
    (rewrite (Sum set x) (Max set x) :when ({guard} (= set (| (axis -2) (axis -1))))
      :name "lie" :ruleset exact)"""
    assert rewrites_the_total(tmp_path, text.replace("NAME", name))


def test_the_digits_are_private(tmp_path):
    rule = '(rewrite (Sum (full-digit) x) x :name "lie" :ruleset exact)'
    with pytest.raises(et.Error, match="full-digit is not defined"):
        rewrites_the_total(tmp_path, rule)
