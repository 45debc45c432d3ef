"""The container of a saved fit: a zip file of one JSON document and numbered arrays."""

import io
import json
import math
import shutil
import zipfile
from collections.abc import Sequence
from typing import IO, Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from formulasmooth._base.arrays import require_memory
from formulasmooth._base.errors import Error

FORMAT = 1
DOCUMENT = "formulasmooth.json"
ZIP_START, PICKLE_START = b"PK\x03\x04", b"\x80"
ARRAY_KINDS = "biufmM"  # numbers and times. Text is in the document


def write(stream: IO[bytes], fit: Any, arrays: Sequence[NDArray[Any]]) -> None:
    """Write the archive. Its members are undated, so that one fit always gives the same bytes."""
    document = json.dumps({"format": FORMAT, "fit": fit}, allow_nan=False)
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), document)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def damaged(name: str, cause: Exception) -> Error:
    """The error for a file that began as a saved fit."""
    return Error(
        f"{name} is damaged ({type(cause).__name__}: {cause}). Restore it from a copy, or fit again."
    )


def read(stream: IO[bytes], name: str) -> tuple[Any, list[NDArray[Any]], int]:
    """What ``write`` was given, and the file's size in bytes. ``name`` stands for the file in messages."""
    start = stream.read(len(ZIP_START))
    foreign = f"{name} is not a saved fit: it is {{}}. fs.load reads only what fit.save wrote."
    in_place = isinstance(stream, io.BufferedReader | io.BytesIO) and stream.seekable()
    if not start and getattr(stream, "seekable", bool)() and stream.tell():
        raise Error(f"{name} is at its end, so nothing is left to read. Call its seek(0) first.")
    if start != ZIP_START:
        kind = "empty" if not start else "a pickle" if start.startswith(PICKLE_START) else "not a zip file"
        raise Error(foreign.format(kind))
    if not in_place or stream.tell() != len(start):  # a zip file is read from its end
        rest, stream = stream, io.BytesIO()
        stream.write(start)
        shutil.copyfileobj(rest, stream)
    size = stream.seek(0, io.SEEK_END)
    try:
        with zipfile.ZipFile(stream) as archive:
            if DOCUMENT not in archive.namelist():
                raise Error(foreign.format(f"a zip file without {DOCUMENT}"))
            _require_stored(archive.infolist(), size, name)
            document = json.loads(archive.read(DOCUMENT))
            if document["format"] > FORMAT:
                raise Error(
                    f"{name} has format {document['format']}, from a newer formulasmooth. This version reads "
                    f"up to format {FORMAT}, so upgrade it."
                )
            count = sum(member.endswith(".npy") for member in archive.namelist())
            return document["fit"], [_array(archive, f"{number}.npy") for number in range(count)], size
    except Error:
        raise
    except Exception as error:  # the readers of zip, JSON and arrays raise many kinds
        raise damaged(name, error) from error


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
    require_memory(size / 8, name, "Load it on a larger machine.")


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
