"""The file of a saved fit: a zip with a JSON document and numbered arrays for each part.

It is at a path, in an open binary file, or in bytes.
"""

import io
import json
import math
import os
import shutil
import stat
import uuid
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from formulasmooth._base import Error, require_memory

FORMAT = 2
DOCUMENT = "formulasmooth.json"
FIT, ROWS = "", "rows/"  # the folders of the two parts
ZIP_START, PICKLE_START = b"PK\x03\x04", b"\x80"
ARRAY_KINDS = "biufmM"  # numbers and times. Text is in the document
CHECKED_AT_ONCE = 2**20  # bytes. The checksums of a larger file's rows wait until the rows are needed
FOREIGN = "{} is not a saved fit: it is {}. fs.load reads only what fit.save wrote."
PRIVATE, ORDINARY = 0o600, 0o666  # the modes of a new file, before the umask


class Member(NamedTuple):
    """One part of a file."""

    document: Any
    arrays: Sequence[NDArray[Any]]


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    """Within the block, an error that is not the package's own means that the file is damaged."""
    try:
        yield
    except (Error, ImportError, MemoryError):
        raise
    except Exception as error:  # the readers of zip, JSON and arrays raise many kinds, as do edited values
        raise Error(
            f"{name} is damaged ({type(error).__name__}: {error}). Restore it from a copy, or fit again."
        ) from error


class Archive:
    """A file's bytes, from which each part is read when it is needed. ``name`` stands for it in messages."""

    def __init__(self, path: Any) -> None:
        is_contents = isinstance(path, bytes | bytearray | memoryview)
        source = io.BytesIO(path) if is_contents else checked(path, "read")
        self.name = name = f"The file {str(source)!r}" if isinstance(source, Path) else "The file"
        # A file of the caller's stays open.
        with source.open("rb") if isinstance(source, Path) else nullcontext(source) as stream:
            self.content = _whole(stream, name)
        with reporting_damage(name), zipfile.ZipFile(_Reader(self.content)) as archive:
            if DOCUMENT not in archive.namelist():
                raise Error(FOREIGN.format(name, f"a zip file without {DOCUMENT}"))
            _require_stored(archive.infolist(), len(self.content), name)
            for member in archive.infolist() if len(self.content) <= CHECKED_AT_ONCE else ():
                archive.read(member)

    def read(self, folder: str) -> Member:
        """What ``send`` was given for this folder."""
        with zipfile.ZipFile(_Reader(self.content)) as archive:
            document, arrays = json.loads(archive.read(folder + DOCUMENT)), list[NDArray[Any]]()
            if folder == FIT and document["format"] > FORMAT:
                raise Error(
                    f"{self.name} has format {document['format']}, from a newer formulasmooth. This version "
                    f"reads up to format {FORMAT}, so upgrade it."
                )
            names = set(archive.namelist())
            while (member := f"{folder}{len(arrays)}.npy") in names:
                arrays.append(_array(archive, member))
        return Member(document, arrays)


class _Reader(io.BytesIO):
    """A stream over any buffer. ``io.BytesIO`` itself would copy all but ``bytes``."""

    def __init__(self, content: Any) -> None:
        self._view = memoryview(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(max(0, offset + (0, self.tell(), len(self._view))[whence]))

    def read(self, size: int | None = -1) -> bytes:
        taken = bytes(self._view[self.tell() :][: None if size == -1 else size])
        self.seek(len(taken), io.SEEK_CUR)
        return taken


def _whole(stream: IO[bytes], name: str) -> bytes | NDArray[np.uint8]:
    """The rest of the stream, if it starts as a zip file does."""
    start = stream.read(len(ZIP_START))
    if not start and getattr(stream, "seekable", bool)() and stream.tell():
        raise Error(f"{name} is at its end, so nothing is left to read. Call its seek(0) first.")
    if start != ZIP_START:
        kind = "empty" if not start else "a pickle" if start.startswith(PICKLE_START) else "not a zip file"
        raise Error(FOREIGN.format(name, kind))
    if not (isinstance(stream, io.BufferedReader | io.BytesIO) and stream.seekable()):
        return start + stream.read()
    first = stream.tell() - len(start)
    size = stream.seek(0, io.SEEK_END) - first
    require_memory(size / 8, name, "Load it on a larger machine.")
    stream.seek(first)
    if isinstance(stream, io.BytesIO):
        return stream.read()  # it shares its bytes
    content = np.empty(size, np.uint8)  # NumPy asks for large pages, which fill several times faster
    return content[: stream.readinto(content.data)]


def _require_stored(members: Sequence[zipfile.ZipInfo], size: int, name: str) -> None:
    """Refuse members that would take more memory to read than the file's own ``size``."""
    for member in members:
        if member.compress_type != zipfile.ZIP_STORED:
            raise Error(
                f"{name} holds {member.filename} compressed, which fit.save never does, and it could inflate "
                "to any size. Load the original, or zip its members again without compression."
            )
    claimed = sum(max(member.file_size, member.compress_size) for member in members)
    if claimed > size:
        raise ValueError(f"its members claim {claimed:,} bytes, and it has {size:,}")
    if min(member.header_offset for member in members):
        raise Error(f"{name} holds more than one zip file, end to end. Save each fit to a file of its own.")


def _array(archive: zipfile.ZipFile, member: str) -> NDArray[Any]:
    """An array whose header agrees with its size. Reading to its end checks the zip's checksum."""
    with archive.open(member) as stream:
        npy.read_magic(stream)
        shape, _, dtype = npy.read_array_header_1_0(stream)
        size = math.prod(shape) * dtype.itemsize
        if dtype.kind not in ARRAY_KINDS or stream.tell() + size != archive.getinfo(member).file_size:
            raise ValueError(f"{member} does not hold the numbers that its header describes")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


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


def _write(stream: IO[bytes], parts: Mapping[str, Member]) -> None:
    """Write each part into its folder. Nothing is dated, so that one fit always gives the same bytes."""
    with zipfile.ZipFile(stream, "w") as archive:
        for folder, (document, arrays) in parts.items():
            archive.writestr(zipfile.ZipInfo(folder + DOCUMENT), json.dumps(document, allow_nan=False))
            for number, array in enumerate(arrays):
                with archive.open(zipfile.ZipInfo(f"{folder}{number}.npy"), "w", force_zip64=True) as member:
                    npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def zipped(parts: Mapping[str, Member]) -> bytes:
    """The whole file."""
    _write(stream := io.BytesIO(), parts)
    return stream.getvalue()


def send(target: Path | IO[bytes], parts: Mapping[str, Member]) -> None:
    """Write the file. Nothing reaches the target until the whole of it has been made."""
    if isinstance(target, Path):
        try:
            if not _replaced(target, parts):
                target.write_bytes(zipped(parts))
        except OSError as error:
            raise type(error)(error.errno, error.strerror, str(target)) from error
    elif isinstance(target, io.RawIOBase):  # an unbuffered file may take only some of the bytes
        buffered = io.BufferedWriter(target)
        try:
            buffered.write(zipped(parts))
        finally:
            buffered.detach()
    else:
        target.write(zipped(parts))


def _replaced(path: Path, parts: Mapping[str, Member]) -> bool:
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
            _write(stream, parts)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except PermissionError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True
