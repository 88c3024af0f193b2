"""`cell run`: the daemon."""

from cell.cli.options import ConfigOption, JsonOption, SetOption
from cell.cli.output import tell


def run(config: ConfigOption, overrides: SetOption = None, as_json: JsonOption = False) -> None:
    """Run the cell until SIGTERM or Ctrl-C. Nothing moves before reset and start."""
    import asyncio
    from functools import partial

    from cell.cli.reports import report_outcomes
    from cell.cli.serving import opened
    from cell.daemon import keyboard
    from cell.daemon.systemd.notify import notify_systemd
    from cell.simulation.operator import loader_of
    from cell.web.attachment.service import serve_station

    with opened(config, overrides or ()) as daemon:
        sequencer, settings = daemon.sequencer, daemon.settings
        report_outcomes(sequencer, as_json)
        if loader := loader_of(daemon):
            sequencer.status.subscribe(loader.serve)
        work = [partial(notify_systemd, sequencer.status, lambda: sequencer.healthy)]
        if settings.keyboard and keyboard.has_terminal():
            tell(f"Keys: {keyboard.KEYS}")
            work.append(partial(keyboard.take_keys, sequencer))
        elif settings.keyboard:
            work.append(partial(keyboard.take_lines, sequencer, last=settings.panel is None))
        asyncio.run(daemon.serve(serve_station(daemon), *map(daemon.running, work)))
