import asyncio
from types import SimpleNamespace

from cell.line.delivery import BacklogMonitor
from cell.records.errors import StorageError
from cell.records.outbox import Backlog
from tests.virtual_time import virtually


def queues_of(**depths):
    return BacklogMonitor(SimpleNamespace(depths=lambda: depths), ["mes", "mqtt"], max_backlog=3)


def test_only_a_full_backlog_of_results_for_a_configured_link_refuses_a_part():
    assert queues_of(mes=Backlog(9, 2), former=Backlog(9, 9)).start_refusal() is None
    assert "3 results are waiting for mqtt" in queues_of(mqtt=Backlog(3, 3)).start_refusal()


def test_a_person_is_needed_for_a_rejection_or_a_full_backlog():
    cases = [{}, {"mes": Backlog(rejected=1)}, {"mqtt": Backlog(3, 3)}]
    assert [queues_of(**depths).stuck for depths in cases] == [False, True, True]


@virtually
async def test_it_counts_when_asked_and_every_two_seconds_and_outlasts_a_failing_disk():
    def depths():
        if (pending := next(script)) is None:
            raise StorageError("The disk failed", "Check it")
        return {"mes": Backlog(pending)}

    def note():
        counted.append((asyncio.get_running_loop().time(), queues.depths["mes"].pending))

    script, counted = iter([0, 1, 2, None, 3]), []
    queues = BacklogMonitor(SimpleNamespace(depths=depths), ["mes"], max_backlog=3)
    counting = asyncio.create_task(queues.run(note))
    await asyncio.sleep(1)
    queues.recount()
    await asyncio.sleep(5)
    counting.cancel()
    await asyncio.wait([counting])
    assert counted == [(0, 1), (1, 2), (3, 2), (5, 3)]
