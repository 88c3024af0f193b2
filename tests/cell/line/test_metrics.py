import asyncio
import gzip
import http.client
import threading
from contextlib import closing

import pytest
from prometheus_client import CollectorRegistry, Gauge
from prometheus_client.parser import text_string_to_metric_families
from structlog.testing import capture_logs

from cell.configuration.schema import HostPort
from cell.control.state_machine import State
from cell.line import metrics
from cell.line.listener import bind, listening
from tests.cell.line.cells import command, serving
from tests.support.line_peers import Crowd, Mes, dribble, free_port, reply
from tests.support.stored_parts import rejected
from tests.support.waiting import PATIENCE_S, until


def scrape(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def test_metrics_count_what_happened(tmp_path, monkeypatch):
    port = free_port()
    async with Mes(reply(1, -1)) as mes:
        settings = [f"metrics.address=127.0.0.1:{port}", f"mes.address={mes.address}"]
        settings += ["mes.send_simulated=true"]
        async with serving(tmp_path, monkeypatch, *settings) as (daemon, inference):
            await command(daemon, "reset", "start")
            await until(lambda: rejected(daemon.store.outbox, "mes"))
            await mes.unplug()
            inference.verdict = "NOK"
            await command(daemon, "start")
            inference.running = False
            await daemon.sequencer.status.wait_for(lambda s: s.machine.state is State.ABORTED)
            await until(lambda: daemon.line.senders["mes"].problem)
            await until(lambda: daemon.line.backlog.depths["mes"].pending)
            found = await asyncio.to_thread(scrape, port)
            await mes.plug()
    part = ("simulated", "painted-panel")
    assert [found["cell_verdicts_total", *part, v] for v in ("OK", "NOK", "REVIEW")] == [1, 1, 0]
    stages = ("waiting", "placement", "imaging", "judging", "storing")
    assert [found["cell_stage_seconds_count", stage] for stage in stages] == [2] * 5
    assert found["cell_cycle_seconds_count", *part] == 2
    assert found["cell_cycle_seconds_sum", *part] > found["cell_stage_seconds_sum", "imaging"] > 0
    assert found["cell_faults_total", "inference"] == found["cell_state", "Aborted"] == 1
    assert [found[f"cell_outbox_{n}", "mes"] for n in ("pending", "rejected", "stalled")] == [1] * 3
    assert found["cell_rejects_in_a_row",] == 1
    assert found["cell_outbox_oldest_seconds", "mes"] > 0
    assert found["cell_disk_time_left_seconds",] > 0


async def test_a_client_that_says_nothing_is_hung_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "SCRAPE_TIMEOUT_S", 0.05)
    port = free_port()
    async with serving(tmp_path, monkeypatch, f"metrics.address=127.0.0.1:{port}"):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            assert await asyncio.wait_for(reader.read(), PATIENCE_S) == b""


async def test_slow_clients_take_no_threads_few_descriptors_and_no_scrapers_place(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(metrics, "SCRAPE_TIMEOUT_S", PATIENCE_S * 2)
    port = free_port()
    async with serving(tmp_path, monkeypatch, f"metrics.address=127.0.0.1:{port}"):
        threads = threading.active_count()
        async with Crowd(port) as crowd:
            await crowd.join(20, b"GET /metrics HTTP/1.1\r\n")
            await until(lambda: crowd.connected == metrics.MAX_CONNECTIONS_PER_PEER)
            for host in range(2, 12):
                await crowd.join(5, b"GET /met", source=f"127.0.0.{host}")
            await until(lambda: crowd.connected == metrics.MAX_CONNECTIONS)
            assert threading.active_count() < threads + 8
            assert (await asyncio.to_thread(scrape, port))["cell_rejects_in_a_row",] == 0


@pytest.fixture
async def port():
    registry, port = CollectorRegistry(), free_port()
    Gauge("parts", "", registry=registry).set(7)
    Gauge("others", "", registry=registry)
    server = metrics.ScrapeServer(registry)
    async with listening(bind("metrics", HostPort("127.0.0.1", port)), server.serve):
        yield port


async def ask(port, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        writer.write(request)
        return await reader.read()


async def test_a_request_that_never_ends_is_hung_up_on(port, monkeypatch):
    monkeypatch.setattr(metrics, "SCRAPE_TIMEOUT_S", 0.2)
    await dribble(port, b"GET /metrics HTTP/1.1\r\nAccept: ")


async def test_a_scraper_chooses_its_metrics_format_and_compression(port):
    request = b"GET /metrics?name[]=parts HTTP/1.1\r\nAccept-Encoding: gzip\r\n"
    request += b"Accept: application/openmetrics-text;version=1.0.0\r\n\r\n"
    head, _, body = (await ask(port, request)).partition(b"\r\n\r\n")
    assert f"Content-Length: {len(body)}".encode() in head
    assert gzip.decompress(body).endswith(b"parts 7.0\n# EOF\n")


@pytest.mark.parametrize("start", [b"\xff\x00", b"GET", b"GET / HTTP/1.1" + b"\r\nA: b" * 200])
async def test_what_is_not_a_request_is_hung_up_on_without_a_traceback(port, start):
    with capture_logs() as logged:
        assert await ask(port, start + b"\r\n\r\n") == b""
    assert logged == []
