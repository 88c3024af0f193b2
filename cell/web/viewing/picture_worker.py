"""Develops views in a process that gets only the time which inspection leaves over."""

import asyncio
import os
from collections import OrderedDict

import cv2

from cell.records.replay import StoredInspection
from cell.web.viewing.views import Album, develop
from drivers.process.child import ChildProcess

_TIMEOUT_S = 600
_ALBUMS_KEPT = 8
_NICENESS = 10


class PictureWorker:
    def __init__(self) -> None:
        self._child = ChildProcess("darkroom", _Developer)
        self._albums: OrderedDict[str, Album] = OrderedDict()
        self._turn = asyncio.Lock()

    async def album(self, stored: StoredInspection) -> Album:
        uid = stored.record.uid
        if uid not in self._albums:
            async with self._turn:
                if uid not in self._albums:
                    await self._child.start(_TIMEOUT_S)
                    album = await self._child.call("develop", stored, timeout_s=_TIMEOUT_S)
                    self._albums[uid] = album
        self._albums.move_to_end(uid)
        if len(self._albums) > _ALBUMS_KEPT:
            self._albums.popitem(last=False)
        return self._albums[uid]


class _Developer:
    def __init__(self) -> None:
        os.nice(_NICENESS)
        cv2.setNumThreads(1)

    def develop(self, stored: StoredInspection) -> Album:
        return develop(stored)
