"""Where a saved fit goes, and where it comes from: a path, a binary file or bytes."""

import io
import os
import shutil
import stat
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any

from formulasmooth._base import Error

Writer = Callable[[IO[bytes]], None]
PRIVATE, ORDINARY = 0o600, 0o666  # the modes of a new file, before the umask


def checked(path: Any, use: str) -> Path | IO[bytes]:
    """The argument ``path``, as a path or as a file that is open to ``"read"`` or ``"write"`` bytes."""
    if isinstance(path, str | os.PathLike):
        return Path(os.fsdecode(path)).expanduser()
    remedy = f'Give its name, or open(name, "{use[0]}b").'
    if not hasattr(path, use):
        raise Error(
            f'path must name a file, such as "model.fit", or be a binary file, not a {type(path).__name__}.'
        )
    if isinstance(path, io.TextIOBase) or getattr(path, "encoding", None):
        raise Error(f"path is a text file, and a saved fit is binary. {remedy}")
    if getattr(path, "closed", False):
        raise Error(f"path is a file that has been closed. {remedy}")
    if not getattr(path, "readable" if use == "read" else "writable", lambda: True)():
        raise Error(f"path is a file that is not open to {use}. {remedy}")
    return path


def opened(path: Any) -> tuple[AbstractContextManager[IO[bytes]], str]:
    """The stream to read, and its name for messages. A file of the caller's stays open."""
    if isinstance(path, bytes | bytearray | memoryview):
        return io.BytesIO(path), "The file"
    source = checked(path, "read")
    if isinstance(source, Path):
        return source.open("rb"), f"The file {str(source)!r}"
    return nullcontext(source), "The file"


def contents(write: Writer) -> bytes:
    """All that ``write`` writes."""
    write(stream := io.BytesIO())
    return stream.getvalue()


def send(target: Path | IO[bytes], write: Writer) -> None:
    """Write the file. Nothing reaches the target until the whole of it has been made."""
    if not isinstance(target, Path):
        _write_all(target, contents(write))
        return
    try:
        if not _replaced(target, write):
            target.write_bytes(contents(write))
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(target)) from error


def _write_all(stream: IO[bytes], whole: bytes) -> None:
    if isinstance(stream, io.RawIOBase):  # an unbuffered file may take only some of the bytes
        buffered = io.BufferedWriter(stream)
        try:
            buffered.write(whole)
        finally:
            buffered.detach()
    else:
        stream.write(whole)


def _replaced(path: Path, write: Writer) -> bool:
    """Write beside the file and then rename, so that a failure leaves an existing file whole.

    This is not done for a pipe or a device, or if a new file could not have the old one's owner and group.
    """
    old = path.stat() if path.exists() else None
    if old and not (stat.S_ISREG(old.st_mode) and os.access(path, os.W_OK)):
        return False
    target, mode = path.resolve(), PRIVATE if old else ORDINARY
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            if old:
                new = draft.stat()
                if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
                    os.chown(draft, old.st_uid, old.st_gid)
                shutil.copystat(target, draft)  # the mode, and on Linux any access control list
            write(stream)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except PermissionError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True
