"""A bundle's ZIP file, as people pack it and as it must not be."""

import io
import random
import stat
import zipfile
from contextlib import suppress

import numpy as np
import pytest

from models.runtime import archive
from models.runtime.archive import unpack_bundle
from models.runtime.bundle import KNOWN_ANSWER, Bundle, BundleError, write_manifest
from tests.support.stored_parts import make_bundle


@pytest.fixture
def files(tmp_path):
    bundle = make_bundle(tmp_path / "made")
    np.savez_compressed(bundle.folder / KNOWN_ANSWER, scores=np.zeros(1000))
    write_manifest(bundle.folder, bundle.manifest)
    return {file.name: file.read_bytes() for file in bundle.folder.iterdir()}


def packed(files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as packing:
        for name, data in files.items():
            packing.writestr(name, data)
    return content.getvalue()


def unpacked(tmp_path, content, name="out"):
    (tmp_path / "bundle.zip").write_bytes(content)
    return unpack_bundle(tmp_path / "bundle.zip", tmp_path / name / "bundle")


@pytest.mark.parametrize("folder", ["", "bundle/", "bundles/new/", "bundle\\"])
def test_it_may_lie_in_a_folder_beside_a_file_managers_leavings(tmp_path, files, folder):
    members = {folder + name: data for name, data in files.items()}
    bundle = unpacked(tmp_path, packed(members | {"__MACOSX/._view.onnx": b"", "empty/": b""}))
    assert bundle.sha256 == Bundle.open(tmp_path / "made").sha256
    assert {file.name for file in bundle.folder.iterdir()} == set(files)


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"../reference.npz": b""}, "leads outside"),
        ({"/reference.npz": b""}, "leads outside"),
        ({"C:\\reference.npz": b""}, "leads outside"),
        ({link("reference.npz"): b"view.onnx"}, "is a link"),
        ({"weights.pkl": b""}, "not one of a bundle's files"),
        ({"other/view.onnx": b""}, "more than one bundle"),
        ({"heads.safetensors": b""}, "no hash of heads.safetensors"),
        ({"view.onnx": b"other weights"}, "^view.onnx has changed"),
        ({"face.onnx": None}, "^It lacks face.onnx"),
        ({"manifest.json": None}, "no manifest.json"),
        ({"manifest.json": b"{}"}, "^manifest.json: architecture"),
    ],
)
def test_what_is_not_just_one_sound_bundle_is_refused(tmp_path, files, changes, complaint):
    members = {name: data for name, data in (files | changes).items() if data is not None}
    with pytest.raises(BundleError, match=complaint):
        unpacked(tmp_path, packed(members))
    assert {path.name for path in tmp_path.glob("out/*")} <= {"bundle"}


def test_sizes_are_limited_before_and_within(tmp_path, files, monkeypatch):
    with pytest.raises(BundleError, match="otherwise than by deflate"):
        unpacked(tmp_path, packed(files, zipfile.ZIP_BZIP2))
    monkeypatch.setattr(archive, "_MAX_ARRAY_BYTES", 4000)
    with pytest.raises(BundleError, match="unpacks to over"):
        unpacked(tmp_path, packed(files))
    monkeypatch.setattr(archive, "MAX_BUNDLE_BYTES", 100_000)
    with pytest.raises(BundleError, match="Unpacked"):
        unpacked(tmp_path, packed(files | {"view.onnx": bytes(100_000)}), "large")
    assert not (tmp_path / "large").exists()


def test_a_damaged_file_is_refused_or_gives_the_very_bundle(tmp_path, files):
    sound, rng, found = packed(files), random.Random(0), []
    for number in range(200):
        content = bytearray(sound)
        content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
        with suppress(BundleError):
            found.append(unpacked(tmp_path, content[: rng.choice([None, None, -9])], f"{number}"))
    assert 0 < len(found) < 150
    assert {each.sha256 for each in found} == {Bundle.open(tmp_path / "made").sha256}
