import json
from dataclasses import FrozenInstanceError, fields

import numpy as np
import pytest

from eggtile.errors import Error, InvalidValue, Unsupported
from eggtile.targets import Target, default_threads, host
from eggtile.targets import target as targets

V3 = Target("x86-64-v3")


def test_the_public_facts():
    assert " ".join(field.name for field in fields(Target)) == (
        "name arch os bits cpu features vector_bytes registers cores l1 l2 l3 line rates gpu"
    )


@pytest.mark.parametrize("name", ["host", *targets.machine_names()])
def test_a_target_is_a_value(name):
    target = Target(name)
    copy = targets.from_facts(json.loads(json.dumps(targets.to_facts(target))))
    assert target.name == name
    assert copy == target and hash(copy) == hash(target) and repr(copy) == repr(target)
    with pytest.raises(FrozenInstanceError):
        target.cores = 1


def test_each_level_adds_to_the_last():
    v2, v3, v4 = (Target(f"x86-64-v{level}") for level in (2, 3, 4))
    assert v2.features < v3.features < v4.features
    assert [t.vector_bytes for t in (v2, v3, v4)] == [16, 32, 64]


def test_replace():
    variant = V3.replace(l1=np.int64(1024), features=["avx"], rates={"ghz": 2})
    assert (variant.l1, variant.features, variant.rates.ghz) == (1024, frozenset({"avx"}), 2.0)
    assert type(variant.l1) is int and variant.rates.fma == V3.rates.fma
    assert variant != V3 and repr(variant) != repr(V3)
    assert variant.replace(l1=V3.l1, features=V3.features, rates=V3.rates) == V3


@pytest.mark.parametrize(
    "facts, cause",
    [
        ({"lanes": 8}, "unknown fact 'lanes'.*vector_bytes"),
        ({"rates": {"speed": 1}}, "unknown rate 'speed'.*ghz"),
        ({"rates": {"ghz": float("nan")}}, "ghz must be positive"),
        ({"rates": 3}, "mapping"),
        ({"vector_bytes": 24}, "16, 32, 64"),
        ({"l1": 0}, "l1 must be from 1"),
        ({"cores": 1.5}, "cores must be an integer"),
        ({"line": 48}, "power of two"),
        ({"cpu": "pentium9"}, "unknown cpu.*znver3"),
        ({"features": {"avx3"}}, "unknown feature.*avx2"),
        ({"features": "avx2"}, "set of names"),
        ({"arch": "mips"}, "x86"),
        ({"name": None}, "string"),
    ],
)
def test_bad_facts(facts, cause):
    with pytest.raises(Error, match=rf"^test_target.py:\d+: .*{cause}"):
        V3.replace(**facts)


@pytest.mark.parametrize("name", ["x86", "", "../x86", "amdgpu"])
def test_an_unknown_name_lists_the_known(name):
    with pytest.raises(
        InvalidValue, match="host, cuda, cuda-sm80, cuda-sm90, x86-64-v2, x86-64-v3, x86-64-v4"
    ):
        Target(name)


@pytest.mark.parametrize("name", ["aarch64", "aarch64-neoverse-v1"])
def test_planned_targets(name):
    with pytest.raises(Unsupported, match="not supported yet"):
        Target(name)


@pytest.mark.parametrize("name", ["x86-64-v2", "x86-64-v3", "x86-64-v4"])
def test_the_host_takes_the_best_file_that_it_can_run(monkeypatch, name):
    monkeypatch.setattr(host, "FEATURES", Target(name).features | {"aes", "unheard-of"})
    monkeypatch.setattr(host, "CPU", "unheard-of")
    found = targets._host.__wrapped__()
    assert (found.cpu, found.vector_bytes) == (name, Target(name).vector_bytes)
    assert found.features == Target(name).features | {"aes"}
    assert targets.obstacle(found) is None


def test_default_threads(monkeypatch):
    assert default_threads(V3.replace(cores=5)) == 5
    monkeypatch.setenv("EGGTILE_NUM_THREADS", "7")
    assert default_threads(V3) == 7


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "1025"])
def test_a_bad_thread_count(monkeypatch, text):
    monkeypatch.setenv("EGGTILE_NUM_THREADS", text)
    with pytest.raises(InvalidValue, match="EGGTILE_NUM_THREADS"):
        default_threads(V3)
