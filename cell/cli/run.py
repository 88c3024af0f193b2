"""`cell run`: the daemon."""

from cell.cli.options import ConfigOption, JsonOption, SetOption
from cell.cli.output import tell


def run(config: ConfigOption, overrides: SetOption = None, as_json: JsonOption = False) -> None:
    """Run the cell until SIGTERM or Ctrl-C. Nothing moves before reset and start."""
    import asyncio
    from functools import partial

    from cell.cli.reports import report_outcomes
    from cell.cli.serving import loader_of, opened
    from cell.daemon import keyboard
    from cell.daemon.daemon import Companion
    from cell.daemon.services import SERVICES
    from cell.daemon.systemd.notify import notify_systemd
    from cell.web.attachment.service import serve_station

    with opened(config, overrides or ()) as daemon:
        sequencer, settings = daemon.sequencer, daemon.rig.devices.settings
        report_outcomes(sequencer, as_json)
        if loader := loader_of(daemon):
            sequencer.status.subscribe(loader.serve)
        companions: list[Companion] = [
            partial(notify_systemd, sequencer.status, lambda: sequencer.healthy)
        ]
        if settings.keyboard and keyboard.has_terminal():
            tell(f"Keys: {keyboard.KEYS}")
            companions.append(partial(keyboard.take_keys, sequencer))
        elif settings.keyboard:
            companions.append(partial(keyboard.take_lines, sequencer, last=settings.panel is None))
        asyncio.run(daemon.serve(companions, [*SERVICES, serve_station]))
