import asyncio

from structlog.testing import capture_logs

from cell.line.listener import Connection, ConnectionLimiter
from tests.virtual_time import virtually


@virtually
async def test_the_longest_unserved_makes_way_but_never_one_that_is_live():
    connections, dropped = ConnectionLimiter("plc", limit=3, limit_per_peer=2, live_s=10), []

    def arrive(name, served=True):
        connection = Connection(name[0], lambda: dropped.append(name))
        if not connections.admit(connection):
            return None
        if served:
            connection.mark_served()
        return connection

    with capture_logs() as logged:
        first = arrive("a1")
        assert arrive("a2", served=False)
        assert arrive("a3")
        assert not arrive("a4")
        other = arrive("b1")
        assert not arrive("c1")
        assert dropped == ["a2"]
        await asyncio.sleep(11)
        first.mark_served()
        assert arrive("c2")
        connections.release(other)
        assert arrive("d1")
        assert dropped == ["a2", "a3"]
    assert [line["event"] for line in logged] == ["too_many_connections"]
