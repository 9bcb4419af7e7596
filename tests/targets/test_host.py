import pytest

from eggtile.targets import host


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Stands a machine with 16 CPUs and the given files in for this one."""
    monkeypatch.setattr(host, "_ROOT", tmp_path)
    monkeypatch.setattr(host, "_allowed_cpus", lambda: set(range(4, 20)))

    def write(folder, files):
        for name, text in files.items():
            path = tmp_path / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")

    return write


@pytest.mark.parametrize(
    "membership, files, cores",
    [
        ("", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "9900000 100000"}, 16),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/not/mounted", {"cpu.max": "1000 100000"}, 1),
        ("1:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, 2),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
    ],
)
def test_cores_obey_quotas(system, membership, files, cores):
    system("proc/self", {"cgroup": membership})
    system("sys/fs/cgroup", files)
    assert host.cores() == cores


def test_memory_obeys_limits(system):
    system("proc/self", {"cgroup": "0::/a"})
    system("sys/fs/cgroup", {"memory.max": "1000000", "a/memory.max": "max"})
    assert host.memory_bytes.__wrapped__() == 1_000_000


def test_caches_are_those_that_the_system_reports(system):
    assert host.caches() == {}
    levels = [("1", "Data", "48K"), ("1", "Instruction", "32K"), ("2", "Unified", "2048K")]
    for i, (level, kind, size) in enumerate([*levels, ("3", "Unified", "0K")]):
        facts = {"level": level, "type": kind, "size": size, "coherency_line_size": "128"}
        system(f"sys/devices/system/cpu/cpu4/cache/index{i}", facts)
    assert host.caches() == {"l1": 48 << 10, "l2": 2 << 20, "line": 128}


def test_arm_features_are_those_that_the_kernel_reports(monkeypatch):
    monkeypatch.setattr(host, "_auxiliary", {16: 0x10119FFF, 26: 1 << 14}.get)  # an N1's, and one
    n1 = {"fp-armv8", "neon", "aes", "sha2", "crc", "lse", "fullfp16", "rdm", "rcpc", "dotprod"}
    assert host.arm_features() == n1 | {"bf16"}
