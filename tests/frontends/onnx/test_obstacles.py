"""One error lists all that keeps a model from being imported."""

import pytest

import eggtile as et
from tests.frontends.onnx.models import model


def lines(text):
    with pytest.raises(et.Error) as caught:
        et.from_onnx(model(text))
    return [line.strip() for line in str(caught.value).splitlines()]


def test_operators_are_counted_wherever_they_are():
    found = lines(
        """g (float[2, 2] x, bool c) => (float[] y) {
            a = my.First(x)  b = my.First(x)  d = my.Own(x)
            y = If(c) <
                then_branch = t () => (float[] r) { r = my.Second(x) },
                else_branch = f () => (float[] r) { r = Neg(x) }>
        }
        <domain: "my", opset_import: ["": 18]> Own (x) => (y) { y = StringSplit(x) }"""
    )
    assert "StringSplit (1), my.First (2), my.Second (1)" in found[1]


def test_obstacles_of_every_kind_are_listed():
    found = lines(
        """g (float[n, 3] x, int64 axis, string[2] words) => (float[] y, seq(float[]) parts) {
            a = my.Own(x)
            b = CumSum(x, axis)
            c = Cast <to = 17> (b)
            d = Neg <new = 1> (b)
            y = Transpose <perm = [0, 5]> (x)
            parts = SequenceConstruct(x)
        }"""
    )
    wanted = ["my.Own (1)", "'words'", "CumSum(b): ", "Cast(c): ", "Neg(d): ", "Transpose(y): "]
    for words, line in zip([*wanted, "'parts' is no tensor"], found[1:], strict=True):
        assert words in line


def test_nodes_with_one_reason_share_a_line():
    nodes = " ".join(f"y{n} = Cast <to = 17> (x)" for n in range(5))
    _, line = lines(f"g (float[3] x) => (y0) {{ {nodes} }}")
    assert line.startswith("Cast(y0), Cast(y1), Cast(y2) and 2 more: ")


def test_what_follows_from_an_obstacle_is_not_blamed():
    found = lines("g (float[3] x) => (y) { a = my.Own(x)  b = Neg(a)  y = Reshape(x, b) }")
    assert len(found) == 3
    assert found[-1].endswith("were not checked: 2")
