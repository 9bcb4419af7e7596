import json
import pickle
from dataclasses import FrozenInstanceError, fields
from typing import get_args

import numpy as np
import pytest

from eggtile import optimize, tensor
from eggtile.errors import Error, InvalidValue, Unsupported
from eggtile.targets import Target, default_threads, host
from eggtile.targets import target as targets
from eggtile.targets.facts import Arch, llvm_names

V3 = Target("x86-64-v3")


def test_the_public_facts():
    assert " ".join(field.name for field in fields(Target)) == (
        "name arch os bits cpu features vector_bytes registers cores l1 l2 l3 line rates gpu dots"
    )


@pytest.mark.parametrize("name", ["host", *targets.machine_names()])
def test_a_target_is_a_value(name):
    target = Target(name)
    copy = targets.from_facts(json.loads(json.dumps(targets.to_facts(target))))
    assert target.name == name
    assert copy == target and hash(copy) == hash(target) and repr(copy) == repr(target)
    assert Target(str(target)) == pickle.loads(pickle.dumps(target)) == target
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
        ({"features": ["+avx2", "fma"]}, "every feature a sign"),
        ({"arch": "mips"}, "x86"),
        ({"name": None}, "string"),
    ],
)
def test_bad_facts(facts, cause):
    with pytest.raises(Error, match=rf"^test_target.py:\d+: .*{cause}"):
        V3.replace(**facts)


@pytest.mark.parametrize(
    "name, advice",
    [
        ("", "The targets are host, cuda, aarch64, "),
        ("../x86", "x86-64-v4"),
        ("riscv64", "unknown target 'riscv64'"),
        ("aarch64-freebsd", "-linux, -macos or -windows"),
        ("arm64", "Did you mean 'aarch64'"),
        ("neoverse-n1", "Did you mean 'aarch64-neoverse-n1'"),
        ("x86_64-v3", "Did you mean 'x86-64-v3'"),
        ("x86,cores", "looks like cores=8"),
        ("x86,cores=many", "cores must be an integer"),
        ("x86,rates.ghz=1e999", "ghz must be positive"),
        ("x86,+neon", "unknown feature 'neon'"),
        ("x86,-avx3", "unknown feature 'avx3'"),
        ("x86,gpu.warps=3", "has no gpu table"),
    ],
)
def test_a_bad_name_gets_advice(name, advice):
    with pytest.raises(Error, match=rf"^test_target.py:\d+: .*{advice}"):
        Target(name)


@pytest.mark.parametrize(
    "name, cause",
    [
        ("amdgpu", "AMD GPUs"),
        ("gfx90a", "AMD GPUs"),
        ("Ascend910B", "Ascend"),
        ("x86,arch=amdgpu", "AMD GPUs"),
        ("armv7", "32-bit ARM"),
        ("aarch64,bits=32", "32-bit ARM"),
        ("x86-32-macos", "no 32-bit code"),
    ],
)
def test_what_has_no_back_end(name, cause):
    with pytest.raises(Unsupported, match=cause):
        Target(name)


def test_each_architecture_has_a_default():
    assert [Target(arch).arch for arch in get_args(Arch)] == ["x86", "arm", "nvgpu"]


@pytest.mark.parametrize(
    "target, text",
    [
        (Target("host"), "host"),
        (Target("host").replace(l2=12345), "host,l2=12345"),
        (Target("aarch64-apple-m1"), "aarch64-apple-m1-macos"),
        (Target("arm").replace(os="windows"), "aarch64-windows"),
        (Target("nvgpu").replace(gpu={"warps": 8}), "cuda-sm90,gpu.warps=8.0"),
        (
            V3.replace(os="linux", features=["+aes", "-fma"], rates={"ghz": 2.5}),
            "x86-64-v3-linux,+aes,-fma,rates.ghz=2.5",
        ),
        (Target("aarch64-linux").replace(name="host"), None),  # as saved on another machine
        (Target("cuda-sm80").replace(name="cuda", cores=7), None),
        (Target("x86-32").replace(name="aarch64"), None),
        (V3.replace(name=" é, 100%=a.toml"), None),
    ],
)
def test_a_target_prints_and_parses(target, text):
    assert Target(str(target)) == target
    assert text in (None, str(target))


@pytest.mark.parametrize(
    "name, cpu",
    [
        *((name, "unheard-of") for name in ("x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64")),
        ("aarch64-neoverse-n1", "cortex-a76"),
        ("aarch64-neoverse-v1", "neoverse-v2"),
        ("aarch64-apple-m1", "apple-m3"),
    ],
)
def test_the_host_takes_the_best_file_that_it_can_run(monkeypatch, name, cpu):
    file = Target(name)
    monkeypatch.setattr(host, "architecture", lambda: file.arch)
    monkeypatch.setattr(host, "FEATURES", file.features | {"aes", "unheard-of"})
    monkeypatch.setattr(host, "CPU", cpu)
    found = targets._host.__wrapped__()
    assert found.cpu == (file.cpu if cpu == "unheard-of" else cpu)
    assert (found.vector_bytes, found.rates) == (file.vector_bytes, file.rates)
    assert found.features == file.features | {"aes"}
    assert targets.obstacle(found) is None


def test_a_host_with_no_back_end(monkeypatch):
    monkeypatch.setattr(host, "architecture", lambda: "riscv64")
    with pytest.raises(Unsupported, match="64-bit riscv64"):
        targets._host.__wrapped__()


def test_code_for_another_machine_is_refused_when_it_is_called():
    other = {"x86": "aarch64", "arm": "x86"}[host.architecture()]
    system = "windows" if host.OS == "linux" else "linux"
    absent = sorted(set(llvm_names(host.architecture())["features"]) - host.FEATURES)
    names = [other, "x86-32", f"host-{system}", *(f"host,+{feature}" for feature in absent[-1:])]
    for name in names:
        program = optimize(tensor("x", (9,)) + 1, name)
        with pytest.raises(Unsupported, match=r"cannot run code .*(it is for|this CPU lacks)"):
            program(x=np.ones(9, "float32"))


def test_default_threads(monkeypatch):
    assert default_threads(V3.replace(cores=5)) == 5
    monkeypatch.setenv("EGGTILE_NUM_THREADS", "7")
    assert default_threads(V3) == 7


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "1025"])
def test_a_bad_thread_count(monkeypatch, text):
    monkeypatch.setenv("EGGTILE_NUM_THREADS", text)
    with pytest.raises(InvalidValue, match="EGGTILE_NUM_THREADS"):
        default_threads(V3)
