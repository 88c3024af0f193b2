"""Prometheus metrics, served over HTTP. No label holds a part ID or anything else unbounded."""

import asyncio
import io
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from http.client import HTTPException, parse_headers
from urllib.parse import urlsplit
from wsgiref.handlers import SimpleHandler

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    Summary,
    make_wsgi_app,
)
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cell.control.faults import Fault
from cell.control.state_machine import State
from cell.control.status import Status, StatusFeed
from cell.inspection.judgement import Verdict
from cell.inspection.paint_figures import COLOUR_AXES
from cell.line.line import Line
from cell.line.listener import ConnectionLimiter
from cell.records.errors import StorageError
from cell.records.record import Record

_BUCKETS_S = (0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5, 7.5, 10, 15, 20, 30, 45, 60, 120, 300)
_STAGES = {
    State.IDLE: "waiting",
    State.STARTING: "placement",
    State.UNHOLDING: "placement",
    State.HELD: "turning",
    State.COMPLETING: "storing",
}
MAX_CONNECTIONS, MAX_CONNECTIONS_PER_PEER = 32, 8
_SCRAPE_GAP_S = 0.1
SCRAPE_TIMEOUT_S = 5
"""For the whole request, and again for taking the whole reply."""


class Metrics(Collector):
    """Counts on the event loop. `collect` runs in another thread."""

    def __init__(
        self, feed: StatusFeed, line: Line, disk_time_left_s: Callable[[], float | None]
    ) -> None:
        self._feed, self._line, self._disk_time_left_s = feed, line, disk_time_left_s
        self.registry = registry = CollectorRegistry()
        part = ["recipe", "provenance"]
        self._verdicts = Counter(
            "cell_verdicts", "Stored verdicts", [*part, "verdict"], registry=registry
        )
        self._defects = Counter(
            "cell_defects", "Defects that count against a part", [*part, "kind"], registry=registry
        )
        self._paint = Summary(
            "cell_paint",
            "Judged parts' paint figures, which are relative",
            [*part, "zone", "figure"],
            registry=registry,
        )
        self._faults = Counter("cell_faults", "Latched faults", ["code"], registry=registry)
        self._cycles = Histogram(
            "cell_cycle_seconds", "Start to verdict", part, buckets=_BUCKETS_S, registry=registry
        )
        self._stages = Histogram(
            "cell_stage_seconds",
            "Time in a stage",
            ["stage"],
            buckets=_BUCKETS_S,
            registry=registry,
        )
        ProcessCollector(registry=registry)
        registry.register(self)
        self._fault: Fault | None = None
        self._stage: str | None = None
        self._stage_began_s = 0.0
        feed.subscribe(self._notice)
        feed.subscribe_to_records(self._count)

    def collect(self) -> Iterator[Metric]:
        now, current = datetime.now(UTC), self._feed.current.machine.state
        depths, senders = self._line.backlog.depths.items(), self._line.senders.items()
        states = {state.name.capitalize(): state is current for state in State}
        yield _gauge("state", "1 for the PackML state that the cell is in", "state", states)
        rejects = self._feed.current.rejects_in_a_row
        yield GaugeMetricFamily("cell_rejects_in_a_row", "Since the last OK", rejects)
        status = self._feed.current
        barred = bool(status.barred or status.check_due)
        yield GaugeMetricFamily("cell_barred", "1 while a qualification or a check is due", barred)
        yield _gauge("drifting", "1 outside the qualified range", "measure", status.drifting)
        ages_s = {n: (now - (d.oldest_pending_at or now)).total_seconds() for n, d in depths}
        by_destination: list[tuple[str, str, Mapping[str, float]]] = [
            ("pending", "Messages that wait", {name: depth.pending for name, depth in depths}),
            ("rejected", "Messages refused", {name: depth.rejected for name, depth in depths}),
            ("oldest_seconds", "How long the oldest message has waited", ages_s),
            ("stalled", "1 while delivery fails", {n: bool(c.problem) for n, c in senders}),
        ]
        for name, meaning, values in by_destination:
            yield _gauge(f"outbox_{name}", meaning, "destination", values)
        try:
            left_s = self._disk_time_left_s()
        except StorageError:
            left_s = None
        yield GaugeMetricFamily(
            "cell_disk_time_left_seconds",
            "Until the disk is too full for another part; NaN if unknown",
            math.nan if left_s is None else left_s,
        )

    def _count(self, record: Record) -> None:
        part = (record.recipe, record.provenance)
        self._verdicts.labels(*part, record.verdict).inc()
        for defect in record.outcome.defects:
            self._defects.labels(*part, defect.kind).inc()
        if (paint := record.outcome.paint) and record.verdict is not Verdict.ERROR:
            for zone, figures in {"": paint.part, **paint.zones}.items():
                # Prometheus takes a sum that falls for a restart, so signed figures are left out.
                for name in figures.keys() - COLOUR_AXES.keys():
                    self._paint.labels(*part, zone, name).observe(figures[name])
        if record.cycle_s is not None and not record.outcome.interrupted:
            self._cycles.labels(*part).observe(record.cycle_s)

    def _notice(self, status: Status) -> None:
        if status.provenance:
            # A counter that first appears at 1 hides that first part from `increase`.
            for verdict in Verdict:
                self._verdicts.labels(status.recipe, status.provenance, verdict)
        if status.machine.fault and not self._fault:
            self._faults.labels(status.machine.fault.code).inc()
        self._fault = status.machine.fault
        if (stage := _stage_of(status)) != self._stage:
            now_s = asyncio.get_running_loop().time()
            if self._stage and status.machine.state not in (State.STOPPING, State.ABORTING):
                self._stages.labels(self._stage).observe(now_s - self._stage_began_s)
            self._stage, self._stage_began_s = stage, now_s


def _stage_of(status: Status) -> str | None:
    machine, part = status.machine, status.part
    if machine.recovering:
        return None
    if machine.state is State.EXECUTE and part:
        return "imaging" if part.captured < part.views else "judging"
    return _STAGES.get(machine.state)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"cell_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], float(value))
    return gauge


class ScrapeServer:
    """Answers Prometheus over HTTP. A client takes no thread until its whole request is in."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._app = make_wsgi_app(registry)
        self._connections = ConnectionLimiter(
            "metrics", MAX_CONNECTIONS, MAX_CONNECTIONS_PER_PEER, SCRAPE_TIMEOUT_S
        )
        self._turn = asyncio.Lock()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with (
            self._connections.holding(writer) as connection,
            suppress(ValueError, HTTPException, asyncio.LimitOverrunError),
        ):
            async with asyncio.timeout(SCRAPE_TIMEOUT_S):
                environment = _environment_of(await reader.readuntil(b"\r\n\r\n"))
            connection.mark_served()
            # Scrapes share the daemon's process with inspection, so they go singly and spaced.
            async with self._turn:
                await asyncio.sleep(_SCRAPE_GAP_S)
                writer.write(await asyncio.to_thread(self._reply, environment))
            writer.transport.set_write_buffer_limits(0)
            async with asyncio.timeout(SCRAPE_TIMEOUT_S):
                await writer.drain()

    def _reply(self, environment: dict[str, str]) -> bytes:
        reply = io.BytesIO()
        SimpleHandler(io.BytesIO(), reply, sys.stderr, environment).run(self._app)
        return reply.getvalue()


def _environment_of(request: bytes) -> dict[str, str]:
    """The request in WSGI's terms."""
    lines = io.BytesIO(request)
    method, target, protocol = lines.readline().decode("ascii").split()
    address, headers = urlsplit(target), parse_headers(lines)
    return {
        "REQUEST_METHOD": method,
        "PATH_INFO": address.path,
        "QUERY_STRING": address.query,
        "SERVER_PROTOCOL": protocol,
        "HTTP_ACCEPT": headers.get("Accept", ""),
        "HTTP_ACCEPT_ENCODING": headers.get("Accept-Encoding", ""),
    }
