"""Writes the service's files, fitted to this installation and this cell's devices."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cell import EXAMPLES
from cell.configuration.documents import ConfigError, load_document
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings, serial_ports

NAME = "inspection-cell"
CONFIG = Path("/etc", NAME, "cell.yaml")
STATE_DIR = Path("/var/lib", NAME)
ACTIVATION = (
    ("systemd-sysusers", f"{NAME}.conf"),
    # systemd would make it only at the first start, and commissioning comes before that.
    ("install", "--directory", "--mode=0750", f"--owner={NAME}", f"--group={NAME}", str(STATE_DIR)),
    ("systemctl", "enable", NAME),
)
RELOADS = (
    ("sysctl", "--quiet", "--load", f"/etc/sysctl.d/60-{NAME}.conf"),
    ("udevadm", "control", "--reload"),
    ("udevadm", "trigger", "--subsystem-match=tty", "--subsystem-match=usb"),
    ("systemctl", "daemon-reload"),
)
"""What the next boot does anyway. They fail where udev or systemd is not running."""

_FILES = Path(__file__).with_name("files")
_EXAMPLE = EXAMPLES / "real-cell.yaml"
_HIDDEN_FROM_SERVICE = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
_PLAIN_PATH = re.compile(r"[\w/.+:,@=#-]+", re.ASCII)


class InstallError(Exception):
    pass


def obstacles(settings: Settings | None) -> Iterator[str]:
    """Why the sandboxed service could not run from this installation, with these settings."""
    needed = [Path(sys.executable), Path(sys.executable).resolve(), Path(__file__).resolve()]
    if settings:
        needed += [*_paths_in(settings.model_dump()), *_bundles(settings)]
        if not settings.storage.data_dir.is_relative_to(STATE_DIR):
            yield f"The service writes only under {STATE_DIR}. Set `storage.data_dir` to that"
    for path in needed:
        if hidden := [top for top in _HIDDEN_FROM_SERVICE if path.is_relative_to(top)]:
            yield f"The service cannot see {path}. Move it out of {hidden[0]}, to /opt for example"


def write_files(root: Path, settings: Settings | None) -> list[Path]:
    """Replaces the service's own files, and never the settings."""
    unit = _shipped(f"{NAME}.service").replace(
        f"/opt/{NAME}/bin/cell", f"{_plain(sys.executable)} -P -m cell"
    )
    if settings:
        folders = sorted({_quoted(f"-{file.parent}") for file in settings.recipes})
        unit = unit.replace(f"-{CONFIG.parent}/recipes", " ".join(folders))
    if settings and getattr(settings.display, "output", None) == "kms":
        unit = unit.replace("#SupplementaryGroups=", "SupplementaryGroups=")
    if settings and "CUDAExecutionProvider" in (settings.inference.providers or ()):
        unit = re.sub(r"^#(?=\w+=.*nvidia)", "", unit, flags=re.MULTILINE)
    contents = {
        f"etc/systemd/system/{NAME}.service": unit,
        f"etc/sysusers.d/{NAME}.conf": _shipped(f"{NAME}.sysusers"),
        f"etc/sysctl.d/60-{NAME}.conf": _shipped(f"{NAME}.sysctl"),
        f"etc/udev/rules.d/70-{NAME}.rules": _shipped(f"{NAME}.rules") + _port_rules(settings),
    }
    if not os.path.lexists(under(root, CONFIG)):
        contents[str(CONFIG.relative_to("/"))] = _EXAMPLE.read_text()
    for name, content in contents.items():
        path = root / name
        missing = [folder for folder in reversed(path.parents) if not folder.exists()]
        # The service's user must read these, whatever the installer's umask.
        for folder in missing:
            folder.mkdir()
            folder.chmod(0o755)
        path.write_text(content)
        path.chmod(0o644)
    return [root / name for name in contents]


def activate() -> list[str]:
    """Creates the user and its folder, enables the service unstarted, and applies the rules.

    Returns the failures of the steps that can wait for the next boot.
    """
    for command in ACTIVATION:
        if failure := _failure_of(command):
            raise InstallError(failure)
    return [failure for command in RELOADS if (failure := _failure_of(command))]


def under(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def _failure_of(command: tuple[str, ...]) -> str | None:
    try:
        status = subprocess.run(command, check=False).returncode
    except OSError as error:
        return f"`{' '.join(command)}` could not be run: {error.strerror}"
    return f"`{' '.join(command)}` failed with status {status}" if status else None


def _bundles(settings: Settings) -> Iterator[Path]:
    for file in () if settings.inference.models else settings.recipes:
        # A recipe may be unwritten yet, and `cell check` names what is wrong with one.
        with suppress(ConfigError):
            yield load_document(file, Recipe).models


def _paths_in(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(item)


def _shipped(name: str) -> str:
    return (_FILES / name).read_text()


def _port_rules(settings: Settings | None) -> str:
    rules = ""
    for role, port in serial_ports(settings).items() if settings else ():
        if not port.startswith("/dev/"):
            raise InstallError(f"The {role}'s serial port, {port}, is not under /dev")
        name = _plain(port).removeprefix("/dev/")
        key = "KERNEL" if re.fullmatch(r"tty[A-Za-z]+\d+", name) else "SYMLINK"
        rules += (
            f'\n# {role}\nSUBSYSTEM=="tty", {key}=="{name}", GROUP="{NAME}", MODE="0660", '
            'ENV{ID_MM_DEVICE_IGNORE}="1"\n'
        )
    return rules


def _quoted(word: str) -> str:
    """A unit takes C's escapes, and expands what follows a %."""
    return json.dumps(word, ensure_ascii=False).replace("%", "%%")


def _plain(path: str) -> str:
    """Spaces, quotes, wildcards, % and $ all mean something in a unit or a rule."""
    if not _PLAIN_PATH.fullmatch(path):
        raise InstallError(f"{path!r} has a space or a special character. Use a plainer path")
    return path
