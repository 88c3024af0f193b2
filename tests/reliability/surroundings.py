"""The disk and the MES of a daemon in virtual time. Any call to them, or to a device, can fail."""

import asyncio
import errno
import os
import shutil
import sqlite3
from collections import deque
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from xml.etree import ElementTree

from cell.records.errors import StorageError
from tests.support.line_peers import framed, item, reply, res_head

_WRITE_S = 0.01


class Calls:
    """Counts the calls, and lets `on_call(number, name)` fail one, or return something to await."""

    def __init__(self):
        self.count = 0
        self.on_call = lambda _number, _name: None

    def make(self, name):
        self.count += 1
        return self.on_call(self.count, name)

    async def pass_through(self, name):
        if waiting := self.make(name):
            await waiting

    def intercept(self, role, device, methods, with_effects=()):
        """A call `with_effects` can also fail after it has taken effect."""

        def intercepted(name, method):
            async def call(*arguments, **options):
                await self.pass_through(f"{role}.{name}")
                answer = await method(*arguments, **options)
                if name in with_effects:
                    await self.pass_through(f"{role}.{name}.done")
                return answer

            return call

        for name in (*methods, *with_effects):
            setattr(device, name, intercepted(name, getattr(device, name)))


class Disk:
    """Runs the work meant for threads, a job at a time, as the database's lock makes it.

    A job can be held up before and after it runs. Inside it, each sync and statement can fail.
    """

    def __init__(self, calls, patch, after_commit):
        self.trouble = None
        """full, read_only, slow or hung."""
        self.cut_off = False
        """The daemon has died, so nothing that it still asks for happens."""
        self._calls, self._jobs, self._worker, self._in_job = calls, deque(), None, False
        disk = self

        class Connection(sqlite3.Connection):
            def execute(self, statement, *values):
                disk._touch("statement", writes=statement.startswith("BEGIN"))
                return super().execute(statement, *values)

            def commit(self):
                disk._touch("commit", writes=True)
                super().commit()
                in_job, disk._in_job = disk._in_job, False
                after_commit()
                disk._in_job = in_job
                disk._touch("commit.done", writes=False)

        patch(sqlite3, "connect", partial(sqlite3.connect, factory=Connection))
        patch(os, "fsync", lambda _: self._touch("sync", writes=True))
        patch(shutil, "disk_usage", self._usage)
        patch(asyncio.get_running_loop(), "run_in_executor", self._run_in_executor)

    def pool(self, *_, **__):
        """In place of a ThreadPoolExecutor."""

        def submit(job):
            future = self._run_in_executor(self, job)
            future.add_done_callback(lambda _: future.cancelled() or future.exception())

        return SimpleNamespace(submit=submit, shutdown=self.flush)

    def flush(self):
        while self._jobs:
            future, job, _ = self._jobs.popleft()
            if not (future.cancelled() or self.cut_off):
                with suppress(Exception):
                    job()
            future.cancel()

    async def close(self):
        self.flush()
        if self._worker:
            self._worker.cancel()
            await asyncio.wait([self._worker])

    def _usage(self, _path):
        self._touch("usage", writes=False)
        return SimpleNamespace(free=0 if self.trouble == "full" else 10**12)

    def _touch(self, name, writes):
        if not self._in_job:
            return
        self._calls.make(f"disk.{name}")
        if writes and self.trouble in ("full", "read_only"):
            number = errno.ENOSPC if self.trouble == "full" else errno.EROFS
            raise OSError(number, os.strerror(number))

    def _run_in_executor(self, executor, function, *arguments):
        future = asyncio.get_running_loop().create_future()
        self._jobs.append((future, partial(function, *arguments), executor is not None))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return future

    async def _work(self):
        while self._jobs:
            future, job, is_write = self._jobs.popleft()
            # As in a thread pool, cancelling stops only a job that has not begun.
            if future.cancelled():
                continue
            await self._wait("job", is_write)
            settle = self._run(job, future)
            await self._wait("job.done", is_write)
            if not future.cancelled():
                settle()

    def _run(self, job, future):
        self._in_job = True
        try:
            if self.cut_off:
                raise StorageError("The daemon has died", "Start it again")
            return partial(future.set_result, job())
        except Exception as error:
            return partial(future.set_exception, error)
        finally:
            self._in_job = False

    async def _wait(self, name, is_write):
        await self._calls.pass_through(f"disk.{name}")
        while self.trouble == "hung" and not self.cut_off:  # noqa: ASYNC110 - time is virtual
            await asyncio.sleep(0.25)
        if is_write:
            await asyncio.sleep(_WRITE_S * (30 if self.trouble == "slow" else 1))


def read_telegram(request):
    """Its event ID, and its inspection, part and result."""
    telegram = ElementTree.fromstring(request[4:])
    part_id = telegram.find("event/*").get("identifier")
    content = (item(telegram, "inspectionId"), part_id, res_head(telegram)["result"])
    return int(telegram.find("header").get("eventId")), content


class Mes:
    """Answers in place of `asyncio.open_connection`, so that no socket is opened."""

    def __init__(self, calls, patch, on_telegram):
        self.trouble = None
        """down, silent, garbled or refusing."""
        self.dialled = set()
        self.accepted = {}
        """What each telegram said, by its event ID."""
        self._calls, self._on_telegram = calls, on_telegram
        patch(asyncio, "open_connection", self._connect)

    async def _connect(self, host, port):
        self.dialled.add(f"{host}:{port}")
        await self._calls.pass_through("mes.connect")
        if self.trouble == "down":
            raise ConnectionRefusedError
        stream = asyncio.StreamReader()

        async def readexactly(size):
            await self._calls.pass_through("mes.read")
            return await stream.readexactly(size)

        hang_up = SimpleNamespace(abort=lambda: None)
        writer = SimpleNamespace(write=partial(self._answer, stream), transport=hang_up)
        return SimpleNamespace(readexactly=readexactly), writer

    def _answer(self, stream, request):
        event_id, content = read_telegram(request)
        self._on_telegram(event_id, content)
        if self.trouble == "garbled":
            stream.feed_data(framed("<root"))
        elif self.trouble == "refusing":
            stream.feed_data(reply(event_id, -1))
        else:
            self.accepted[event_id] = content
            if self.trouble != "silent":
                stream.feed_data(reply(event_id))
