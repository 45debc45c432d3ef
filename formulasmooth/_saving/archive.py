"""The container of a saved fit: a zip file of one JSON document and numbered arrays."""

import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from formulasmooth._base.arrays import require_memory
from formulasmooth._base.errors import Error

FORMAT = 1
DOCUMENT = "formulasmooth.json"
ZIP_START, PICKLE_START = b"PK\x03\x04", b"\x80"
ARRAY_KINDS = "biufmM"  # numbers and times. Text is in the document


def as_path(path: Any) -> Path:
    """The argument ``path``, checked."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f'path must name a file, such as "model.fit", and not be a {type(path).__name__}.')
    return Path(path).expanduser()


def write(stream: IO[bytes], fit: Any, arrays: Sequence[NDArray[Any]]) -> None:
    """Write the archive. Its members are undated, so that one fit always gives the same bytes."""
    document = json.dumps({"format": FORMAT, "fit": fit}, allow_nan=False)
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), document)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def write_file(path: Path, fit: Any, arrays: Sequence[NDArray[Any]]) -> None:
    """Write beside the file and then rename, so that a failure leaves an existing file whole."""
    target = path.resolve()
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        with draft.open("xb") as stream:
            if target.is_file():  # a private file stays private
                shutil.copymode(target, draft)
            write(stream, fit, arrays)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def damaged(name: str, cause: Exception) -> Error:
    """The error for a file that began as a saved fit."""
    return Error(
        f"{name} is damaged ({type(cause).__name__}: {cause}). Restore it from a copy, or fit again."
    )


def read(stream: IO[bytes], name: str) -> tuple[Any, list[NDArray[Any]]]:
    """What ``write`` was given. ``name`` stands for the file in messages."""
    start = stream.read(len(ZIP_START))
    foreign = f"{name} is not a saved fit: it is {{}}. fs.load reads only what fit.save wrote."
    if start != ZIP_START:
        kind = "empty" if not start else "a pickle" if start.startswith(PICKLE_START) else "not a zip file"
        raise Error(foreign.format(kind))
    try:
        with zipfile.ZipFile(stream) as archive:
            if DOCUMENT not in archive.namelist():
                raise Error(foreign.format(f"a zip file without {DOCUMENT}"))
            size = sum(member.file_size for member in archive.infolist())
            require_memory(size / 8, name, "It is damaged, or needs a larger machine.")
            document = json.loads(archive.read(DOCUMENT))
            if document["format"] > FORMAT:
                raise Error(
                    f"{name} has format {document['format']}, from a newer formulasmooth. This version reads "
                    f"up to format {FORMAT}, so upgrade it."
                )
            count = sum(member.endswith(".npy") for member in archive.namelist())
            return document["fit"], [_array(archive, f"{number}.npy", name) for number in range(count)]
    except Error:
        raise
    except Exception as error:  # the readers of zip, JSON and arrays raise many kinds
        raise damaged(name, error) from error


def _array(archive: zipfile.ZipFile, member: str, name: str) -> NDArray[Any]:
    """An array whose header agrees with its size. Reading to its end checks the zip's checksum."""
    with archive.open(member) as stream:
        npy.read_magic(stream)
        shape, _, dtype = npy.read_array_header_1_0(stream)
        size = math.prod(shape) * dtype.itemsize
        require_memory(size / 8, name, "It is damaged, or needs a larger machine.")
        if dtype.kind not in ARRAY_KINDS or stream.tell() + size != archive.getinfo(member).file_size:
            raise ValueError(f"{member} does not hold the numbers that its header describes")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
