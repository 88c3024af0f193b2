"""`cell run`, the daemon, and `cell check`, which tries its configuration."""

from dataclasses import asdict

from cell.cli.options import ConfigOption, JsonOption, SetOption
from cell.cli.output import print_json, printable, refuse, tell


def run(config: ConfigOption, overrides: SetOption = None, as_json: JsonOption = False) -> None:
    """Run the cell until SIGTERM or Ctrl-C. Nothing moves before reset and start."""
    import asyncio
    from functools import partial

    from cell.cli.serving import opened, report_outcomes
    from cell.daemon import keyboard
    from cell.daemon.systemd.notify import notify_systemd
    from cell.simulation.demo.models import join_into
    from cell.simulation.operator import loader_of
    from cell.web.service import serve_station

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
        station = serve_station(daemon, first_networks=join_into)
        asyncio.run(daemon.serve(station, *map(daemon.running, work)))


def check(config: ConfigOption, overrides: SetOption = None, as_json: JsonOption = False) -> None:
    """Check the settings, recipes, models and devices, and list every problem. Moves nothing."""
    import asyncio

    from cell.daemon.checkup import check_cell
    from cell.daemon.logs import configure_logs

    configure_logs("warning")
    results = asyncio.run(check_cell(config, overrides or ()))
    for result in results:
        if as_json:
            print_json(asdict(result))
        else:
            print(f"{'ok' if result.ok else 'FAIL':5}{result.check:15}{printable(result.detail)}")
    if failed := sum(not result.ok for result in results):
        refuse(f"{failed} problem(s) found")
