import os
import threading

import pytest

from cell.daemon.logs import Spool


def test_a_reader_who_returns_gets_whole_lines_in_order_up_to_the_limit():
    reading, writing = os.pipe()
    spool = Spool(writing, max_backlog_bytes=200_000)
    lines = [b"%099d\n" % number for number in range(10_000)]
    for line in lines:
        spool.write(line)
    closing = threading.Thread(target=lambda: (spool.finish(None), os.close(writing)))
    closing.start()
    with os.fdopen(reading, "rb") as pipe:
        received = pipe.readlines()
    closing.join()
    assert received[:2000] == lines[:2000]
    assert received == sorted(set(received) & set(lines))
    assert 0 < spool.dropped == len(lines) - len(received)


def test_a_reader_who_has_gone_is_reported_at_once():
    reading, writing = os.pipe()
    spool = Spool(writing)
    os.close(reading)
    with pytest.raises(BrokenPipeError):
        spool.write(b"verdict\n")
    spool.finish(None)
    os.close(writing)
