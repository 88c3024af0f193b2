"""`cell check`."""

from dataclasses import asdict

from cell.cli.options import ConfigOption, JsonOption, SetOption
from cell.cli.output import print_json, refuse


def check(config: ConfigOption, overrides: SetOption = None, as_json: JsonOption = False) -> None:
    """Check the settings, recipes, models and devices, and list every problem. Moves nothing."""
    import asyncio

    from cell.cli.verdict_text import printable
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
