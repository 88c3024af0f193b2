"""Against a real mosquitto."""

import asyncio
import shutil
import signal
import subprocess
from contextlib import asynccontextmanager

import pytest

from cell.configuration.line import MqttSettings
from cell.line.delivery import Rejected, Undelivered
from cell.line.mqtt import MqttLink, load_access
from tests.cell.line.cells import message
from tests.support.line_peers import Broker, payloads
from tests.support.peers import require_peer
from tests.support.waiting import until

OFFLINE = {"format_version": 1, "cell": "c1", "online": False}


@asynccontextmanager
async def linked(broker, **changes):
    settings = MqttSettings(**{"address": broker.address, "cell": "c1"} | changes)
    link = MqttLink(settings, load_access(settings))
    link.connections = []
    task = asyncio.create_task(link.run(lambda: link.connections.append(True)))
    try:
        yield link
    finally:
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


@pytest.mark.parametrize("protocol", [5, "3.1.1"])
async def test_two_cells_share_a_broker_and_the_will_marks_one_offline(tmp_path, protocol):
    async with Broker(tmp_path) as broker, broker.subscribed() as received:
        async with linked(broker, cell="c2") as other:
            async with linked(broker, protocol=protocol) as link:
                link.show({"state": "Idle"})
                await link.send(message(part_id='"\0é', reason="x" * 5_000))
                await other.send(message())
            await until(lambda: payloads(received, "c1/status")[-1:] == [OFFLINE])
            async with broker.subscribed() as later:
                await until(lambda: len(later) >= 2)
        (result,) = (each for each in received if each["topic"] == "inspection-cell/c1/result")
    assert (result["qos"], result["retain"], result["payload"]["part_id"]) == (1, 0, '"\0é')
    assert (result["payload"]["message_id"], result["payload"]["cell"]) == ("message-id", "c1")
    assert payloads(received, "c1/status")[0] == OFFLINE | {"online": True, "state": "Idle"}
    assert {(each["payload"]["cell"], each["payload"]["online"]) for each in later} == {
        ("c1", False),
        ("c2", True),
    }


async def test_a_frozen_broker_confirms_nothing_and_is_connected_to_afresh(tmp_path):
    async with Broker(tmp_path) as broker, linked(broker) as link:
        await link.send(message())
        broker.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(link.send(message()), 0.3)
        finally:
            broker.process.send_signal(signal.SIGCONT)
        await until(lambda: len(link.connections) == 2)
        await link.send(message(reason="larger than a socket's buffer" * 200_000))


@pytest.mark.parametrize(
    ("limit", "setting"), [("max_packet_size 2000", None), ("message_size_limit 2000", 2000)]
)
async def test_what_the_broker_refuses_is_rejected_and_blocks_nothing(tmp_path, limit, setting):
    (tmp_path / "acl").write_text("topic readwrite inspection-cell/c1/result\n")
    lines = ["allow_anonymous true", f"acl_file {tmp_path}/acl", limit]
    async with (
        Broker(tmp_path, *lines) as broker,
        linked(broker, max_message_bytes=setting) as link,
    ):
        with pytest.raises(Rejected, match="Not authorized"):
            await link.send(message(topic="review"))
        with pytest.raises(Rejected, match="takes only 2000"):
            await link.send(message(reason="x" * 2000))
        await link.send(message())


async def test_tls_checks_the_broker_and_the_broker_checks_the_cell(tmp_path, monkeypatch):
    require_peer(shutil.which("openssl"), "openssl")
    monkeypatch.chdir(tmp_path)
    await asyncio.to_thread(make_secrets, tmp_path)
    lines = ["password_file passwords", "certfile broker.pem", "keyfile broker.key"]
    lines += ["cafile cell.pem", "require_certificate true"]
    right = {"tls": True, "ca_file": "broker.pem", "credentials_file": "right"}
    right |= {"certificate_file": "cell.pem", "key_file": "cell.key"}
    async with Broker(tmp_path, *lines) as broker:
        async with linked(broker, **right) as link:
            await link.send(message(reason="x" * 100_000))
        for wrong, problem in [
            ({"credentials_file": "wrong"}, "refused the connection: Not authorized"),
            ({"ca_file": "cell.pem"}, "certificate verify failed"),
            ({"address": f"localhost:{broker.port}"}, "Hostname mismatch"),
            ({"certificate_file": None, "key_file": None}, "."),
        ]:
            async with linked(broker, **right | wrong) as link:
                with pytest.raises(Undelivered, match=problem):
                    await link.send(message())


def make_secrets(folder):
    commands = [
        f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} "
        f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
        for name in ("broker", "cell")
    ]
    for command in [*commands, "mosquitto_passwd -b -c passwords c1 right"]:
        subprocess.run(command.split(), check=True, capture_output=True)
    for password in ("right", "wrong"):
        (folder / password).write_text(f"c1\n{password}\n")
