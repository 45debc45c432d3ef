"""Refuses an array for which this process has too little memory left."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from formulasmooth._base.errors import Error

_ALWAYS_FITS = 2**27  # bytes; so small an array is not worth the time that it takes to look up free memory
MEMBERSHIP = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")

# By controller: the files of a group's limit and its use, and the prefix of its totals in memory.stat.
# Version 2 of control groups lists no controller.
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def require_memory(numbers: float, what: str, remedy: str) -> None:
    """Refuse to allocate this many float64 values if the process has no room for them."""
    needed = 8 * numbers
    if needed < _ALWAYS_FITS:
        return
    free = free_memory()
    if needed > free:
        raise Error(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, and {free / 1e9:.1f} GB is free. {remedy}"
        )


def free_memory() -> int:
    """The bytes left under the tightest of the machine's memory, ``ulimit`` and a container's limit."""
    import psutil

    rooms = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for resource, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                rooms.append(limit - size)
        rooms += _under_control_groups()
    return max(0, min(rooms))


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
