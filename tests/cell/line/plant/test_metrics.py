import asyncio
import http.client
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from cell.line import services
from cell.machine.states import State
from tests.cell.line.cells import command, serving
from tests.cell.line.peers import PATIENCE_S, Mes, free_port, reply, until
from tests.cell.records.queued import rejected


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
            await until(lambda: daemon.line.couriers["mes"].problem)
            await until(lambda: daemon.line.queues.depths["mes"].pending)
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
    monkeypatch.setattr(services, "_SCRAPE_TIMEOUT_S", 0.05)
    port = free_port()
    async with serving(tmp_path, monkeypatch, f"metrics.address=127.0.0.1:{port}"):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            assert await asyncio.wait_for(reader.read(), PATIENCE_S) == b""
