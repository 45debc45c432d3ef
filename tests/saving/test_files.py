"""Failed writes, bad files, and the files of earlier releases."""

import gzip
import io
import json
import os
import pickle
import re
import stat
import struct
import tempfile
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.lib import format as npy
from numpy.testing import assert_allclose
from saved_cases import CASES, ENV, FOLDER, WITH_COEFFICIENTS, fitted, predictions

import formulasmooth as fs
from formulasmooth._saving.contents import as_bytes

DOCUMENT = "formulasmooth.json"
GOOD = as_bytes(fitted("ridge")._state)[0]


OLD = (FOLDER / "lm_row_of_totals.fit").read_bytes()


def rewritten(changes, good=GOOD, compression=zipfile.ZIP_STORED):
    """The good file with other members. None removes one."""
    source, out = zipfile.ZipFile(io.BytesIO(good)), io.BytesIO()
    with zipfile.ZipFile(out, "w", compression) as archive:
        for name, content in ({name: source.read(name) for name in source.namelist()} | changes).items():
            if content is not None:
                archive.writestr(name, content)
    return out.getvalue()


def edited(old, new, good=GOOD, member=DOCUMENT):
    document = zipfile.ZipFile(io.BytesIO(good)).read(member)
    assert old in document
    return rewritten({member: document.replace(old, new)}, good)


def header(shape, dtype="<f8"):
    out = io.BytesIO()
    npy.write_array_header_1_0(out, {"descr": dtype, "fortran_order": False, "shape": shape})
    return out.getvalue()


BAD = {
    "it is empty": b"",
    "it is a pickle": pickle.dumps({"a": 1}),
    "not a zip file": b"x,y\n1,2\n",
    "a zip file without": rewritten({DOCUMENT: None}),
    "format 3, from a newer": edited(b'"format": 2', b'"format": 3'),
    r"damaged \(BadZipFile": GOOD[:-40],
    "damaged.*'load'": edited(b'"model": "ridge"', b'"model": "load"'),
    "damaged.*'Popen'": edited(b'{"tuning": {"argument', b'{"Popen": {"argument'),
    "damaged.*0.npy does not hold": rewritten({"0.npy": header((1,), "|O") + bytes(8)}),
    "damaged.*1.npy does not hold": rewritten({"1.npy": header((1000,)) + bytes(8)}),
    "damaged.*2.npy does not hold": rewritten({"2.npy": header((10**15,))}),
    "more than one zip file": GOOD + GOOD,
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_told_apart(message, tmp_path):
    (tmp_path / "bad").write_bytes(BAD[message])
    with pytest.raises(fs.Error, match=f"bad.*{message}"):
        fs.load(tmp_path / "bad")


ROWS = pd.DataFrame({"x": np.arange(60.0), "y": np.arange(60.0) % 7})
LINE = as_bytes(fs.lm("y ~ x", ROWS)._state)[0]
LONG = b'{"range_index": {"start": 0, "stop": 30000000, "step": 1, "name": null}}'


def with_note(value):
    return edited(b'"model": "lm"', b'"model": "lm", "note": ' + value, LINE)


def inflating(compression):
    document = zipfile.ZipFile(io.BytesIO(LINE)).read(DOCUMENT)
    return rewritten({DOCUMENT: document + b" " * 8_000_000}, LINE, compression)


def with_long_member():
    at = LINE.index(b"PK\x01\x02") + 20  # the document's two sizes, in the zip's directory
    return LINE[:at] + struct.pack("<II", 10**9, 10**9) + LINE[at + 8 :]


def with_repeated_array():
    one = b'{"nullable": {"values": {"array": 0}, "missing": []}}'
    return rewritten(
        {"0.npy": header((20_000,), "|i1") + bytes(20_000)}, with_note(b"[%s]" % b",".join([one] * 500))
    )


def enlarged(file, pattern, old=True):
    """A file of format 1 or of a new fit, with 20,000 for the number that ends the pattern."""
    good = (FOLDER / f"{file}.fit").read_bytes() if old else as_bytes(fitted(file)._state)[0]
    found = re.search(pattern, good)
    return edited(found[0], found[1] + b"20000", good)


CLAIMS = {
    "long index": (lambda: edited(b'"stop": 31', b'"stop": 30000000', OLD), "claims 30,000,"),
    "longer index": (lambda: edited(b'"stop": 31', b'"stop": 32', OLD), "32 row labels, and 31 values"),
    "new spline": (lambda: enlarged("lm_env", rb'("degree": )3', False), "degree"),
    "new polynomial": (lambda: enlarged("lm", rb'("degree": )2', False), "degree"),
    "new absorbed levels": (lambda: enlarged("lm_absorbed", rb'("shapes": .*?\[3, )1', False), "sizes"),
    "new random effects": (lambda: enlarged("glmer", rb'("layout": .*?\[6, )1', False), "sizes"),
    "new random columns": (lambda: enlarged("glmer", rb'("slice": .*?"stop": )1', False), "sizes"),
    "indicators": (lambda: enlarged("gam", rb'("indicators": .*?\[)6', False), "sizes"),
    "smooth's columns": (lambda: enlarged("gam", rb'("penalised_term": .*?"stop": )8', False), "sizes"),
    "level": (lambda: with_note(b'{"multi_index": {"levels": [%s]}}' % LONG), "claims 30,000,"),
    "set": (
        lambda: with_note(b'{"set": {"items": {"range": {"start": 0, "stop": 3000000, "step": 1}}}}'),
        "claims 3,000,",
    ),
    "empty array": (lambda: rewritten({"0.npy": header((10**9, 0))}, LINE), "claims 1,000,000,"),
    "repeated array": (with_repeated_array, "claims .* labels and values"),
    "spline": (
        lambda: enlarged("lm_env", rb'(b_splines"}, "arguments": {"tuple": \[.*?}, .*?}, )3'),
        "degree",
    ),
    "polynomial": (lambda: enlarged("lm", rb'(polynomials"}, "arguments": {"tuple": \[)2'), "degree"),
    "absorbed levels": (
        lambda: enlarged("lm_absorbed_without_rows", rb'("products": .*?\]}, {"tuple": \[)3'),
        "sizes",
    ),
    "random effects": (lambda: enlarged("glmer_without_rows", rb'("shapes": .*?\[6, )1'), "sizes"),
    "member": (with_long_member, "members claim 1,000,0"),
    "deflate": (lambda: inflating(zipfile.ZIP_DEFLATED), "compressed"),
    "bzip2": (lambda: inflating(zipfile.ZIP_BZIP2), "compressed"),
}


@pytest.mark.parametrize(("make", "message"), CLAIMS.values(), ids=CLAIMS)
def test_a_size_that_the_bytes_do_not_back_is_refused_before_it_takes_memory(make, message):
    content = make()
    fs.load(LINE)
    tracemalloc.start()
    try:
        with pytest.raises(fs.Error, match=message):
            fs.load(content, env=ENV)
        assert tracemalloc.get_traced_memory()[1] < 4e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (edited(b'"stop": 60', b'"stop": 30000000', LINE, f"rows/{DOCUMENT}"), "claims 30,000,"),
        (edited(b'"length": 60', b'"length": 30000000', LINE), "60 row labels, and 30,000,000"),
        (rewritten({"rows/0.npy": header((10**9,))}, LINE), "0.npy does not hold"),
        (rewritten({f"rows/{DOCUMENT}": None}, LINE), "damaged"),
        (
            rewritten({"rows/1.npy": header((60,)) + np.arange(60.0).tobytes()}, LINE),
            "no longer gives the fit",
        ),
    ],
    ids=["index", "length", "array", "missing", "other response"],
)
def test_a_fit_outlives_its_damaged_rows(content, message):
    fit, again = fs.lm("y ~ x", ROWS), fs.load(content)
    with pytest.raises(fs.Error, match=f"cannot be rebuilt.*{message}"):
        _ = again.hatvalues
    assert again.predict(ROWS, interval="prediction").equals(fit.predict(ROWS, interval="prediction"))
    assert repr(again) == repr(fit) and again.aic == fit.aic and again.tidy().equals(fit.tidy())
    assert "cannot be rebuilt" in str(again.summary()) and "Pr(>|t|)" in str(again.summary())
    assert again.update(data=ROWS).hatvalues.equals(fit.hatvalues)


@pytest.mark.parametrize("copies", [1, 2000])
def test_the_checksums_of_many_rows_wait_until_they_are_needed(copies, tmp_path):
    fit = fs.lm("y ~ x", pd.concat([ROWS] * copies, ignore_index=True))
    content = bytearray(as_bytes(fit._state)[0])
    content[content.index(ROWS["y"].to_numpy().tobytes())] ^= 1
    if copies > 1:
        again = fs.load(content)
        assert again.predict(ROWS).equals(fit.predict(ROWS))
    with pytest.raises(fs.Error, match="damaged.*CRC"):
        _ = again.residuals if copies > 1 else fs.load(content)


def test_a_loaded_fit_does_not_need_its_file(tmp_path):
    fitted("glm").save(path := tmp_path / "fit")
    again = fs.load(path)
    path.write_bytes(b"")
    assert_allclose(again.hatvalues, fitted("glm").hatvalues)


def test_honest_files_with_long_ranges_open():
    n = 400_000
    small = pd.DataFrame({"y": (np.arange(n) % 5).astype(np.int8)})
    assert fs.load(as_bytes(fs.lm("y ~ 1", small)._state)[0]).nobs == n
    fit = fs.lm("y ~ f(x, codes)", ROWS, env={"f": np.isin, "codes": range(30, n)})
    assert fs.load(*as_bytes(fit._state)).coef.equals(fit.coef)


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


@pytest.mark.skipif(os.name != "posix", reason="It needs POSIX groups.")
@pytest.mark.parametrize("may_change_owner", [True, False])
def test_saving_over_a_file_keeps_its_owner_group_and_mode(may_change_owner, tmp_path, monkeypatch):
    def not_permitted(*_):
        raise PermissionError(1, "Operation not permitted")

    is_root = os.geteuid() == 0
    groups = [4321] if is_root else sorted(set(os.getgroups()) - {os.getegid()})
    if not groups:
        pytest.skip("The user has only one group.")
    (path := tmp_path / "fit").write_bytes(2 * GOOD)
    os.chown(path, owner := 1234 if is_root else os.geteuid(), groups[0])
    path.chmod(0o640)
    if not may_change_owner:
        monkeypatch.setattr(os, "chown", not_permitted)
    fitted("ridge").save(path)
    after = path.stat()
    assert (after.st_uid, after.st_gid, stat.S_IMODE(after.st_mode)) == (owner, groups[0], 0o640)
    assert path.read_bytes() == GOOD and list(tmp_path.iterdir()) == [path]


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "other").touch()
    fitted("ridge").save(tmp_path / "fit")
    assert (tmp_path / "fit").stat().st_mode == (tmp_path / "other").stat().st_mode


@pytest.mark.skipif(os.name != "posix", reason="It needs named pipes.")
def test_a_named_pipe_is_written_into_and_read_from(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        fs.load(LINE).save(path)  # it is small enough for the pipe's buffer
        assert path.is_fifo()
        assert_allclose(fs.load(reader).coef, fs.lm("y ~ x", ROWS).coef)


@pytest.mark.parametrize(
    "opener",
    [open, gzip.open, io.FileIO],
    ids=["buffered", "gzip", "unbuffered"],
)
@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_a_binary_file_is_used_from_its_position_and_left_open(opener, mode, tmp_path):
    with opener(tmp_path / "fit", mode) as stream:
        stream.write(b"heading")
        fitted("ridge").save(stream)
        assert not stream.closed
    with opener(tmp_path / "fit", "rb") as stream:
        assert stream.read() == b"heading" + GOOD
        stream.seek(len(b"heading"))
        assert fs.load(stream).coef.equals(fitted("ridge").coef) and not stream.closed


@pytest.mark.parametrize("make", [io.BytesIO, tempfile.NamedTemporaryFile, tempfile.SpooledTemporaryFile])
def test_a_file_that_was_just_written_must_be_rewound(make):
    with make() as stream:
        fitted("ridge").save(stream)
        with pytest.raises(fs.Error, match=r"at its end.*seek\(0\)"):
            fs.load(stream)
        stream.seek(0)
        assert fs.load(stream).coef.equals(fitted("ridge").coef)


def test_a_file_of_the_wrong_kind_is_explained(tmp_path):
    (path := tmp_path / "fit").write_bytes(GOOD)
    for use, wrong_way in (fs.load, "ab"), (fitted("ridge").save, "rb"):
        with path.open("r+") as text, pytest.raises(fs.Error, match="text file"):
            use(text)
        with path.open(wrong_way) as stream, pytest.raises(fs.Error, match="not open to"):
            use(stream)
        with pytest.raises(fs.Error, match="closed"):
            use(stream)
    assert path.read_bytes() == GOOD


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
    from formulasmooth._loading.load import MODELS

    functions = [getattr(fs, name) for name in fs.__all__]
    models = {f.__name__ for f in functions if "._models." in getattr(f, "__wrapped__", fs.Fit).__module__}
    assert models == set(MODELS) == {model for model, _, _ in CASES.values()}


def test_the_manual_names_every_tag():
    from support import ROOT

    from formulasmooth._saving.codec import FUNCTIONS, RECORDS

    page = (ROOT / "docs" / "saving.md").read_text(encoding="utf-8")
    assert [tag for tag in (*RECORDS, *FUNCTIONS) if f"`{tag}`" not in page] == []


IN_FORMAT1 = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize(
    "file", [*IN_FORMAT1, *(f"{name}_without_rows" for name in IN_FORMAT1 if name in WITH_COEFFICIENTS)]
)
def test_the_files_of_format_1_open(file):
    expected = IN_FORMAT1[file.removesuffix("_without_rows")]
    assert_allclose(predictions(fs.load(FOLDER / f"{file}.fit", env=ENV)), expected, rtol=1e-6, atol=1e-9)
