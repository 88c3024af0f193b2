"""A bundle as a ZIP file from anywhere. Nothing in it is trusted, and nothing here runs it."""

import shutil
import stat
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath, PureWindowsPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from models.runtime.bundle import FILES, MANIFEST, Bundle, BundleError

MAX_BUNDLE_BYTES = 1_000_000_000
"""Packed or unpacked."""
_MAX_MANIFEST_BYTES = 50_000_000
_MAX_ARRAY_BYTES = 8 * MAX_BUNDLE_BYTES
_ADDED_BY_FILE_MANAGERS = {"__MACOSX", ".DS_Store", "Thumbs.db"}
_DAMAGE = (BadZipFile, EOFError, NotImplementedError, UnicodeError, zlib.error)
_ENCRYPTED = 0x1
_REMEDY = "Pack the bundle's folder alone, as a ZIP file"


def unpack_bundle(
    archive: Path, folder: Path, require_room: Callable[[int], None] = lambda size_bytes: None
) -> Bundle:
    """Into a new folder, with every hash checked. Raises BundleError."""
    try:
        with ZipFile(archive) as packed:
            members = _members(packed)
            require_room(sum(member.file_size for member in members.values()))
            folder.mkdir(parents=True)
            for name, member in members.items():
                # Reading stops at the size that the archive states.
                with packed.open(member) as source, (folder / name).open("xb") as target:
                    shutil.copyfileobj(source, target)
    except _DAMAGE as error:
        raise BundleError(f"The file is damaged, or no ZIP file ({error}). {_REMEDY}") from None
    try:
        bundle = Bundle.open(folder)
    except BundleError as error:
        raise BundleError(str(error).replace(f"{folder}/", "").replace(str(folder), "It")) from None
    for name in members.keys() - {MANIFEST, *bundle.manifest.files}:
        raise BundleError(f"Its manifest has no hash of {name}. Copy the bundle again")
    for name in members:
        if name.endswith(".npz"):
            _require_modest_arrays(folder / name)
    return bundle


def _members(packed: ZipFile) -> dict[str, ZipInfo]:
    """By the name that each has in a bundle, which is all of its path that is ever used."""
    members: dict[str, ZipInfo] = {}
    folders = set()
    for member in packed.infolist():
        path, shown = PurePosixPath(member.filename.replace("\\", "/")), f"{member.filename!r:.100}"
        if path.is_absolute() or ".." in path.parts or PureWindowsPath(path).drive:
            raise BundleError(f"The archive's path {shown} leads outside it. {_REMEDY}")
        if member.filename.endswith(("/", "\\")) or _ADDED_BY_FILE_MANAGERS & set(path.parts):
            continue
        if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG):
            raise BundleError(f"{shown} is a link, or some other special file. {_REMEDY}")
        if path.name not in (MANIFEST, *FILES):
            raise BundleError(f"{shown} is not one of a bundle's files. {_REMEDY}")
        folders.add(path.parent)
        if members.setdefault(path.name, member) is not member or len(folders) > 1:
            raise BundleError(f"The archive holds more than one bundle. {_REMEDY}")
        if member.flag_bits & _ENCRYPTED or member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise BundleError(f"{shown} is encrypted, or packed otherwise than by deflate")
    if MANIFEST not in members:
        raise BundleError(f"The archive has no {MANIFEST}. {_REMEDY}")
    too_large = sum(member.file_size for member in members.values()) > MAX_BUNDLE_BYTES
    if too_large or members[MANIFEST].file_size > _MAX_MANIFEST_BYTES:
        raise BundleError(
            f"Unpacked, a bundle may have {MAX_BUNDLE_BYTES / 1e6:,.0f} MB, and its manifest"
            f" {_MAX_MANIFEST_BYTES / 1e6:.0f} MB"
        )
    return members


def _require_modest_arrays(file: Path) -> None:
    """Such a file is an archive too."""
    try:
        with ZipFile(file) as arrays:
            unpacked_bytes = sum(member.file_size for member in arrays.infolist())
    except _DAMAGE:
        raise BundleError(f"Its {file.name} holds no arrays. Make the bundle again") from None
    if unpacked_bytes > _MAX_ARRAY_BYTES:
        raise BundleError(f"Its {file.name} unpacks to over {_MAX_ARRAY_BYTES / 1e9:.0f} GB")
