"""`cell service`."""

from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import ConfigOption, SetOption
from cell.cli.output import printable, refuse, refusing, tell

service = typer.Typer(name="service", no_args_is_help=True, help="The systemd service.")


@service.command()
def install(
    root: Annotated[
        Path,
        typer.Option(metavar="DIR", help="Only write the files, under this folder instead of /."),
    ] = Path("/"),
) -> None:
    """Install and enable the service. Run it again after changing a port, display or provider."""
    from cell.configuration.documents import ConfigError, load_document
    from cell.configuration.settings import Settings
    from cell.daemon.systemd import install as installer

    root = root.resolve()
    live, config = root == Path("/"), installer.under(root, installer.CONFIG)
    with refusing(ConfigError, installer.InstallError):
        settings = load_document(config, Settings) if config.exists() else None
        if live and (obstacles := list(installer.obstacles(settings))):
            refuse("\n".join(obstacles))
        try:
            written = installer.write_files(root, settings)
        except OSError as error:
            refuse(f"Cannot write {error.filename}: {error.strerror}. Run this as root")
        print(*written, sep="\n")
        failures = installer.activate() if live else []
    for failure in failures:
        tell(f"warning: {failure}")
    if failures:
        tell("The service is enabled. Reboot before you start it, to apply its files.")
    if settings is None:
        tell(f"Describe your cell in {config}, then run this again to admit its serial ports.")
    elif live:
        tell(f"Start it with `systemctl start {installer.NAME}`.")


@service.command()
def make_safe(config: ConfigOption, overrides: SetOption = None) -> None:
    """Switch the panel's outputs off and stop the table. The service runs this after every exit."""
    import asyncio

    from cell.configuration.documents import ConfigError, load_document
    from cell.configuration.settings import Settings
    from cell.control.deadlines import faults_of
    from cell.daemon.logs import configure_logs
    from cell.daemon.systemd import make_safe as safety
    from drivers.device import DeviceError

    configure_logs("error")
    with refusing(ConfigError, DeviceError):
        try:
            asyncio.run(safety.make_safe(load_document(config, Settings, overrides or ())))
        except ExceptionGroup as errors:
            for fault in faults_of(errors):
                tell(f"error: {printable(str(fault))}")
            raise typer.Exit(1) from None
