"""The memory guard sees every limit on the process."""

import sys

import psutil
import pytest

import formulasmooth as fs
from formulasmooth._base import memory, require_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")


@pytest.mark.parametrize(("name", "use"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_ulimit_gives_a_refusal(name, use):
    process, resource = psutil.Process(), getattr(psutil, name)
    before = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), use) + 3 * 10**8, before[1]))
    try:
        with pytest.raises(fs.Error, match="needs 1.0 GB of memory, and 0.3 GB is free"):
            require_memory(10**9 / 8, "This", "")
    finally:
        process.rlimit(resource, before)


@pytest.mark.parametrize(
    ("controller", "limit", "use", "cached"),
    [
        ("", "memory.max", "memory.current", "inactive_file"),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ],
)
def test_the_limit_of_an_enclosing_control_group_counts(
    controller, limit, use, cached, tmp_path, monkeypatch
):
    for group, most in (("job", "9000"), ("job/step", "max")):
        folder = tmp_path / controller / group
        folder.mkdir(parents=True)
        for name, text in {limit: most, use: "5000", "memory.stat": f"{cached} 700"}.items():
            (folder / name).write_text(f"{text}\n")
    (tmp_path / "cgroup").write_text(f"3:cpu:/other\n0:{controller}:/job/step\n")
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    assert memory.free_memory() == 4700
