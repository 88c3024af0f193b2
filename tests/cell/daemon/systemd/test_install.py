import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from cell.configuration.documents import load_document
from cell.configuration.settings import Settings
from cell.daemon.systemd import install
from tests.cell.daemon.systemd.units import analyze, directive
from tests.support.paths import ROOT
from tests.support.peers import require_peer
from tests.support.program import invoke

EXAMPLE = ROOT / "config/real-cell.yaml"
INSTALLED = "etc/systemd/system/inspection-cell.service"
RULES = "etc/udev/rules.d/70-inspection-cell.rules"
CONFIG = "etc/inspection-cell/cell.yaml"


def run_install(root):
    return invoke("service", "install", "--root", root)


@pytest.fixture
def root(tmp_path):
    umask = os.umask(0o077)
    try:
        assert run_install(tmp_path).exit_code == 0
    finally:
        os.umask(umask)
    return tmp_path


def edit(root, section, **changes):
    settings = yaml.safe_load((root / CONFIG).read_text())
    settings[section] |= changes
    (root / CONFIG).write_text(yaml.safe_dump(settings))


def test_systemd_accepts_the_unit_and_would_refuse_a_misspelling(root):
    unit = root / INSTALLED
    done = analyze("verify", "--recursive-errors=no", unit)
    assert (done.returncode, done.stderr) == (0, "")
    unit.write_text(unit.read_text().replace("WatchdogSec", "WatchdogSecs"))
    assert analyze("verify", "--recursive-errors=no", unit).returncode != 0


@pytest.mark.parametrize("output", ["x11", "kms"])
def test_its_exposure_is_at_most_three(root, output):
    edit(root, "display", output=output)
    assert run_install(root).exit_code == 0
    groups = directive("SupplementaryGroups", root / INSTALLED)
    assert groups == {"x11": [], "kms": ["video", "render"]}[output]
    done = analyze("security", "--offline=true", "--threshold=30", root / INSTALLED)
    assert done.returncode == 0, done.stdout


def test_the_service_may_write_its_recipes_and_not_its_settings(root):
    settings = yaml.safe_load((root / CONFIG).read_text())
    (root / CONFIG).write_text(yaml.safe_dump(settings | {"recipes": ["/srv/100% ours/a.yaml"]}))
    assert run_install(root).exit_code == 0
    assert '\nReadWritePaths="-/srv/100%% ours"\n' in (root / INSTALLED).read_text()
    assert directive("ReadOnlyPaths", root / INSTALLED) == [f"-/{CONFIG}"]
    done = analyze("verify", "--recursive-errors=no", root / INSTALLED)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_sandbox_leaves_the_devices_within_reach():
    assert {"char-ttyUSB", "char-ttyACM", "char-drm", "char-usb_device"} < {
        *directive("DeviceAllow")
    }
    for key in ("PrivateDevices", "PrivateNetwork", "PrivateIPC", "MemoryDenyWriteExecute"):
        assert not directive(key)


@pytest.mark.parametrize("key", ["ExecStart", "ExecStopPost"])
def test_bad_configuration_gives_the_status_that_prevents_a_restart(root, key):
    (root / CONFIG).write_text("camera: {driver: nothing}\n")
    program, *arguments = directive(key, root / INSTALLED)
    command = [program.lstrip("-"), *arguments[:-1], root / arguments[-1].lstrip("/")]
    done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=root)
    assert [str(done.returncode)] == directive("RestartPreventExitStatus")
    assert "camera" in done.stderr


def test_its_user_is_created_and_can_read_the_files(root):
    require_peer(shutil.which("systemd-sysusers"), "systemd")
    assert {path.stat().st_mode & 0o777 for path in root.rglob("*")} == {0o644, 0o755}
    command = ["unshare", "--map-root-user", "systemd-sysusers", f"--root={root}"]
    subprocess.run(command, check=True, capture_output=True)
    (user,) = directive("User")
    assert f"{user}:x:" in (root / "etc/passwd").read_text()


def test_installing_again_admits_the_serial_ports_and_keeps_the_settings(root):
    edit(root, "scanner", serial_port="/dev/ttyS1")
    settings = (root / CONFIG).read_text()
    assert run_install(root).exit_code == 0
    rules = (root / RULES).read_text()
    assert 'SYMLINK=="serial/by-id/usb-EXAMPLE_Table-if00", GROUP="inspection-cell"' in rules
    assert 'KERNEL=="ttyS1"' in rules
    assert (root / CONFIG).read_text() == settings


@pytest.mark.parametrize("port", ['/dev/x", RUN+="y', "/dev/tty*", "/dev/a\nb", "/srv/port"])
def test_a_port_that_a_rule_cannot_name_is_refused(root, port):
    rules = (root / RULES).read_text()
    edit(root, "scanner", serial_port=port)
    assert run_install(root).exit_code == 2
    assert (root / RULES).read_text() == rules


def test_what_the_sandbox_hides_is_named_before_installing(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/home/ann/venv/bin/python")
    changes = ["storage.data_dir=/srv/data", "calibration=/root/calibration.yaml"]
    changes += ["web.tls_certificate=/etc/cell.pem", "web.tls_key=/home/ann/cell.key"]
    found = "\n".join(install.obstacles(load_document(EXAMPLE, Settings, changes)))
    for cause in ("ann/venv/bin/python", "/root/calibration.yaml", "cell.key", "storage.data_dir"):
        assert cause in found
    assert "cell.pem" not in found


def test_so_is_a_bundle_that_a_recipe_names(tmp_path):
    recipe = (ROOT / "config/recipes/painted-panel.yaml").read_text()
    (tmp_path / "door.yaml").write_text(recipe.replace("../bundles", "/home/ann"))
    settings = load_document(EXAMPLE, Settings, [f"recipes=[absent.yaml, {tmp_path}/door.yaml]"])
    assert "cannot see /home/ann/painted-panel" in "\n".join(install.obstacles(settings))


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """The only programs within reach. Each notes its call, and fails if told to."""
    monkeypatch.setenv("PATH", str(tmp_path))
    (calls := tmp_path / "calls").touch()

    def provide(*failing, absent=None):
        for name in {"systemd-sysusers", "install", "sysctl", "udevadm", "systemctl"} - {absent}:
            tests = "".join(f'[ "{name} $1" = "{each}" ] && exit 1\n' for each in failing)
            (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >>{calls}\n{tests}exit 0\n')
            (tmp_path / name).chmod(0o755)
        return lambda: [line.split() for line in calls.read_text().splitlines()]

    return provide


def test_its_user_has_a_data_folder_before_the_first_start(tools):
    """`cell check` and calibration come first, and that user may not write to /var/lib."""
    calls = tools()
    assert not install.activate()
    (user,), (state,), (mode,) = map(directive, ["User", "StateDirectory", "StateDirectoryMode"])
    assert [command[0] for command in calls()[:2]] == ["systemd-sysusers", "install"]
    assert {f"--owner={user}", f"--mode={mode}", f"/var/lib/{state}"} < set(calls()[1])


@pytest.mark.parametrize(
    "step", ["udevadm control", "udevadm trigger", "sysctl --quiet", "systemctl daemon-reload"]
)
def test_a_reload_that_fails_is_named_and_stops_nothing_else(tools, step):
    calls = tools(step)
    (failure,) = install.activate()
    assert step in failure
    assert ["systemctl", "enable", "inspection-cell"] in calls()
    assert len(calls()) == 7


def test_nor_does_a_pc_without_udev(tools):
    calls = tools(absent="udevadm")
    assert "No such file" in install.activate()[0]
    assert ["systemctl", "enable", "inspection-cell"] in calls()


def test_a_service_that_cannot_be_enabled_is_an_error(tools):
    tools("systemctl enable")
    with pytest.raises(install.InstallError, match="systemctl enable"):
        install.activate()


def test_failed_starts_never_lock_the_unit():
    """Without the key, systemd's own limit of five starts would hold."""
    assert directive("StartLimitIntervalSec") == ["0"]


def test_the_nvidia_card_is_admitted_only_if_the_settings_use_it(root):
    assert "char-nvidia*" not in directive("DeviceAllow", root / INSTALLED)
    settings = yaml.safe_load((root / CONFIG).read_text())
    settings["inference"] = {"providers": ["CUDAExecutionProvider"]}
    (root / CONFIG).write_text(yaml.safe_dump(settings))
    assert run_install(root).exit_code == 0
    assert "char-nvidia*" in directive("DeviceAllow", root / INSTALLED)
    assert "modprobe@nvidia_uvm.service" in directive("After", root / INSTALLED)
    done = analyze("verify", "--recursive-errors=no", root / INSTALLED)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_service_and_the_hardware_tests_work_from_a_wheel(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("cell", "config", "drivers", "hil_tests", "models", "systemd"):
        ignore = shutil.ignore_patterns("__pycache__", "bundles")
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=ignore)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    pip = [sys.executable, "-m", "pip", "install", *options, "--target", site, source]
    subprocess.run(pip, check=True, capture_output=True)
    packaged = [
        Path(folder, name).relative_to(source)
        for package in ("cell", "drivers", "hil_tests", "models")
        for folder, _, names in os.walk(source / package, followlinks=True)
        for name in names
    ]
    assert [path for path in packaged if not (site / path).is_file()] == []
    shutil.rmtree(source)
    assert not {"systemd", "config", "tests"} & {path.name for path in site.iterdir()}

    def cell(*arguments):
        # Run from there, the installed packages come before the checkout's.
        command = [sys.executable, "-m", "cell", *arguments]
        return subprocess.run(command, cwd=site, capture_output=True, text=True, check=True).stdout

    assert len(cell("service", "install", "--root", tmp_path / "root").splitlines()) == 5
    assert (tmp_path / "root" / CONFIG).read_text() == EXAMPLE.read_text()
    simulated = Path("cell/examples/simulated-cell.yaml")
    assert "PASSED" in cell("hil", "--config", simulated, "--only=panel a held", "--out=report")
    assert "SIM-PANEL" in (site / "report/report.html").read_text()
