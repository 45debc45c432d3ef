"""How much more memory this process can have."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")

# By controller: the files of a group's limit and its use, and the prefix of its totals in memory.stat.
# Version 2 of control groups lists no controller.
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def free_memory() -> int:
    """The bytes left under the tightest of the machine's memory, ``ulimit`` and a container's limit."""
    rooms = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        rooms += [*_under_ulimit(), *_under_control_groups()]
    return max(0, min(rooms))


def _under_ulimit() -> Iterator[int]:
    process = psutil.Process()
    used = process.memory_info()
    for resource, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield limit - size


def _under_control_groups() -> Iterator[int]:
    """The room in this process's group and in each one above it. A container sees its own as the root."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _FILES:
            continue
        limit, use, prefix = _FILES[controller]
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = GROUPS / controller / group
            with suppress(OSError, ValueError):  # the group is not visible, or its limit is "max"
                room = int((folder / limit).read_text()) - int((folder / use).read_text())
                counts = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                # Cached files count as used, but the kernel gives them up on demand.
                yield room + sum(int(counts.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
