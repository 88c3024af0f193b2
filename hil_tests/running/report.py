"""The results, on the terminal and as a page."""

import math
import socket
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import jinja2

from cell.cli.output import print_json, tell
from cell.cli.verdict_text import printable
from drivers.device import Provenance
from hil_tests.bench.bench import Bench
from hil_tests.bench.results import Outcome, Result
from hil_tests.running.job import Job

HTML = "report.html"
PASSED, FAILED, INCOMPLETE = "PASSED", "FAILED", "INCOMPLETE"


@dataclass(frozen=True)
class Run:
    job: Job
    started: datetime
    bench: Bench
    results: list[Result]

    @property
    def counts(self) -> Counter[Outcome]:
        return Counter(result.outcome for result in self.results)

    @property
    def verdict(self) -> str:
        if self.counts[Outcome.FAILED]:
            return FAILED
        complete = self.counts[Outcome.PASSED] and not self.counts[Outcome.NOT_RUN]
        return PASSED if complete else INCOMPLETE

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{self.counts[it]} {it}" for it in Outcome if self.counts[it])
        selection = ", ".join(self.job.devices + self.job.only)
        return f"{counts} (only: {selection})" if selection else counts

    @property
    def simulated(self) -> bool:
        return any(info.provenance is not Provenance.REAL for info in self.bench.infos.values())

    @property
    def suggestions(self) -> str:
        """As lines for the settings file."""
        sections: dict[str, list[str]] = {}
        for result in self.results:
            for setting, value in result.suggestions.items():
                section, key = setting.split(".")
                now = getattr(getattr(self.bench.settings, section), key)
                sections.setdefault(section, []).append(f"  {f'{key}: {value:g}':28}# now {now:g}")
        return "\n".join(line for name, lines in sections.items() for line in (f"{name}:", *lines))


def announce(result: Result, as_json: bool) -> None:
    if as_json:
        measurements = [
            vars(it) | {"value": it.value if math.isfinite(it.value) else None, "ok": it.ok}
            for it in result.measurements
        ]
        print_json(vars(result) | {"measurements": measurements})
        return
    detail = result.message or "; ".join(map(str, result.measurements))
    outcome = "FAILED" if result.outcome is Outcome.FAILED else result.outcome
    line = f"{outcome:15}{result.device:10}{result.test}{f' - {detail}' if detail else ''}"
    print(printable(line), flush=True)


def conclude(run: Run, folder: Path, as_json: bool) -> None:
    template = jinja2.Template(
        Path(__file__).with_name(HTML).read_text("utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = template.render(run=run, host=socket.gethostname(), version=version("inspection-cell"))
    (folder / HTML).write_text(page, "utf-8", "replace")
    say = tell if as_json else print
    if run.suggestions:
        say(f"\nSuggested settings:\n{run.suggestions}")
    say(f"\n{run.verdict}{' on simulated devices' if run.simulated else ''}: {run.summary}")
    say(f"Reports: {folder / HTML} and junit.xml")
