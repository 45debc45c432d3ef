"""Failed writes, bad files, and the files of earlier releases."""

import io
import json
import os
import pickle
import stat
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy
from numpy.testing import assert_allclose
from saved_cases import CASES, ENV, FOLDER, WITH_COEFFICIENTS, fitted, predictions

import formulasmooth as fs
from formulasmooth._saving.contents import as_bytes

DOCUMENT = "formulasmooth.json"
GOOD = as_bytes(fitted("ridge")._state)[0]


def rewritten(changes):
    """The good file with other members. None removes one."""
    source, out = zipfile.ZipFile(io.BytesIO(GOOD)), io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in ({name: source.read(name) for name in source.namelist()} | changes).items():
            if content is not None:
                archive.writestr(name, content)
    return out.getvalue()


def edited(old, new):
    document = zipfile.ZipFile(io.BytesIO(GOOD)).read(DOCUMENT)
    assert old in document
    return rewritten({DOCUMENT: document.replace(old, new)})


def header(shape, dtype="<f8"):
    out = io.BytesIO()
    npy.write_array_header_1_0(out, {"descr": dtype, "fortran_order": False, "shape": shape})
    return out.getvalue()


BAD = {
    "it is empty": b"",
    "it is a pickle": pickle.dumps({"a": 1}),
    "not a zip file": b"x,y\n1,2\n",
    "a zip file without": rewritten({DOCUMENT: None}),
    "format 2, from a newer": edited(b'"format": 1', b'"format": 2'),
    r"damaged \(BadZipFile": GOOD[:-40],
    "damaged.*'load'": edited(b'"model": "ridge"', b'"model": "load"'),
    "damaged.*'Popen'": edited(b'{"tuning": {"argument', b'{"Popen": {"argument'),
    "damaged.*0.npy does not hold": rewritten({"0.npy": header((1,), "|O") + bytes(8)}),
    "damaged.*1.npy does not hold": rewritten({"1.npy": header((1000,)) + bytes(8)}),
    "needs 8,000,000.0 GB of memory": rewritten({"0.npy": header((10**15,))}),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_told_apart(message, tmp_path):
    (tmp_path / "bad").write_bytes(BAD[message])
    with pytest.raises(fs.Error, match=f"bad.*{message}"):
        fs.load(tmp_path / "bad")


def test_any_damage_gives_an_error_or_the_same_fit():
    rng, expected, refused = np.random.default_rng(0), fitted("ridge").coef, 0
    for case in range(300):
        content = bytearray(GOOD)
        # Half of the damage goes to the end, where the zip's directory has no checksum.
        at = int(rng.integers(len(GOOD) - 900 if case % 2 else 0, len(GOOD)))
        noise = rng.bytes(int(rng.integers(1, 20)))
        if case % 3:
            content[at : at + (len(noise) if case % 3 == 1 else int(rng.integers(40)))] = noise
        else:
            content[at] ^= 1 << int(rng.integers(8))
        try:
            assert fs.load(bytes(content)).coef.equals(expected)
        except fs.Error:
            refused += 1
    assert refused > 200


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "fit").write_bytes(GOOD)
    monkeypatch.setattr(npy, "write_array", full)
    with pytest.raises(OSError, match="No space.*fit"):
        fitted("lm").save(path)
    assert path.read_bytes() == GOOD and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="It needs links and POSIX permissions.")
def test_saving_over_a_file_keeps_its_permissions_and_its_links(tmp_path):
    (path := tmp_path / "fit").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    fitted("ridge").save(link)
    assert link.is_symlink() and path.read_bytes() == GOOD and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_wrong_arguments_are_explained(tmp_path):
    with pytest.raises(fs.Error, match="path must name a file"):
        fitted("lm").save(3)
    with pytest.raises(fs.Error, match="rows='no'"):
        fitted("lm").save(tmp_path / "fit", rows="no")
    with pytest.raises(fs.Error, match="env must be a dict"):
        fs.load(GOOD, env=[])
    with pytest.raises(FileNotFoundError, match="nowhere"):
        fitted("lm").save(tmp_path / "nowhere" / "fit")


def test_every_model_has_a_case():
    from formulasmooth._loading.tags import MODELS

    functions = [getattr(fs, name) for name in fs.__all__]
    models = {f.__name__ for f in functions if "._models." in getattr(f, "__wrapped__", fs.Fit).__module__}
    assert models == set(MODELS) == {model for model, _, _ in CASES.values()}


def test_the_manual_names_every_tag():
    from support import ROOT

    from formulasmooth._saving.codec import FUNCTIONS, RECORDS

    page = (ROOT / "docs" / "saving.md").read_text(encoding="utf-8")
    assert [tag for tag in (*RECORDS, *FUNCTIONS) if f"`{tag}`" not in page] == []


@pytest.mark.parametrize("file", [*CASES, *(f"{name}_without_rows" for name in WITH_COEFFICIENTS)])
def test_the_files_of_format_1_open(file):
    expected = json.loads((FOLDER / "expected.json").read_text())[file.removesuffix("_without_rows")]
    assert_allclose(predictions(fs.load(FOLDER / f"{file}.fit", env=ENV)), expected, rtol=1e-6, atol=1e-9)
