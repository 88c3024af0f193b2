"""Stands in for Teledyne's SDK, and enforces its call order and lifetime rules.

A broken rule raises as the SDK would, and is also listed, in case the caller swallows it. In a
child process, the folder named by STAND_IN_BENCH takes the place of the test's own hands.
"""

import atexit
import json
import os
import weakref
from ipaddress import IPv4Address
from pathlib import Path

import numpy as np
from blackfly import Blackfly, Feature

intfIBoolean, intfIInteger, intfIFloat, intfIString, intfIEnumeration, intfICommand = range(6)
_INTERFACES = {bool: intfIBoolean, int: intfIInteger, float: intfIFloat, str: intfIString}
_BUFFERS = 3

cameras = []
_broken_rules = []
_systems = []
_references = weakref.WeakSet()


class SpinnakerException(Exception):
    def __init__(self, message, errorcode):
        super().__init__(f"Spinnaker: {message} [{errorcode}]")
        self.errorcode = errorcode


def audit():
    """Every rule broken so far, counting a system that was never released."""
    return _broken_rules + ["the system was not released"] * len(_systems)


def _rule(holds, rule, errorcode=-1002):
    if not holds:
        _broken_rules.append(rule)
        raise SpinnakerException(rule, errorcode)


class System:
    @staticmethod
    def GetInstance():
        if not Path(os.environ.get("SPINNAKER_GENTL64_CTI", "")).is_file():
            raise SpinnakerException("System instance cannot be acquired", -1012)
        _systems.append(System())
        return _systems[-1]

    def __init__(self):
        self._sessions = []

    def GetCameras(self):
        self._sessions += (found := [_Session(each) for each in cameras if each.plugged])
        return _CameraList(found)

    def ReleaseInstance(self):
        _rule(not list(_references), "something still holds a reference to the camera", -1004)
        _rule(not any(each.initialised for each in self._sessions), "DeInit comes first", -1004)
        _systems.remove(self)


class _CameraList:
    def __init__(self, sessions):
        self._pointers = [CameraPtr(session) for session in sessions]
        _systems[-1].uncleared = self  # The SDK's list does not go with its Python name.

    def GetSize(self):
        return len(self._pointers)

    def GetByIndex(self, index):
        return CameraPtr(self._pointers[index]._session)

    def Clear(self):
        self._pointers = []


class _Session:
    def __init__(self, camera):
        self.camera = camera
        self.initialised = False
        self.images_held = 0
        self.buffer = None
        self.cache = {}
        self.stream = _Table(
            StreamBufferHandlingMode=Feature("NewestOnly", ("OldestFirst", "NewestOnly"))
        )

    def reach(self):
        _rule(self.initialised, "Init comes before the camera's nodes, and DeInit after")
        if not self.camera.plugged:
            raise SpinnakerException("the device is not reachable", -1010)


class _Table:
    """Nodes that the SDK keeps itself."""

    def __init__(self, **features):
        self.features, self.commands = features, {}

    def __getitem__(self, name):
        return self.features[name].value

    def __setitem__(self, name, value):
        self.features[name].value = value


class CameraPtr:
    def __init__(self, session):
        self._session, self._camera = session, session.camera
        _references.add(self)

    def GetTLDeviceNodeMap(self):
        nodes = {
            "DeviceSerialNumber": Feature(self._camera.serial),
            "DeviceModelName": Feature(self._camera.model),
        }
        if self._camera.address:
            nodes["GevDeviceIPAddress"] = Feature(int(IPv4Address(self._camera.address)))
        return _NodeMap(_Table(**nodes), lambda: None, {})

    def GetTLStreamNodeMap(self):
        return _NodeMap(self._session.stream, lambda: None, {})

    def GetNodeMap(self):
        _rule(self._session.initialised, "Init comes before GetNodeMap")
        return _NodeMap(self._camera, self._session.reach, self._session.cache)

    def Init(self):
        if self._camera.in_use:
            raise SpinnakerException("access denied", -1005)
        self._session.initialised = True

    def DeInit(self):
        _rule(not self._camera.streaming, "EndAcquisition comes before DeInit", -1004)
        self._session.initialised = False

    def IsStreaming(self):
        return self._camera.streaming

    def BeginAcquisition(self):
        self._session.reach()
        _rule(not self._camera.streaming, "the camera is already streaming", -1004)
        _rule(self._camera["AcquisitionMode"] == "Continuous", "only one frame would come")
        self._session.buffer = np.zeros((self._camera["Height"], self._camera["Width"]), np.uint8)
        self._camera.streaming = True

    def EndAcquisition(self):
        _rule(self._camera.streaming, "the camera is not streaming")
        _rule(not self._session.images_held, "every image is released first", -1004)
        self._camera.streaming = False
        self._session.reach()

    def GetNextImage(self, timeout_ms=None):
        _rule(isinstance(timeout_ms, int) and timeout_ms >= 0, "it would wait for ever")
        _rule(self._camera.streaming, "the stream is not started", -1010)
        _rule(self._session.images_held < _BUFFERS, "no buffer is left to fill", -1011)
        self._session.reach()
        if self._session.stream["StreamBufferHandlingMode"] == "NewestOnly":
            while len(self._camera.arrived) > 1:
                self._camera.arrived.popleft()
        picture = self._camera.next_picture(waiting=timeout_ms > 0)
        if picture is None:
            self._camera.ready_at -= timeout_ms / 1000  # The SDK would have waited this long.
            raise SpinnakerException("failed waiting for EventData on NEW_BUFFER_DATA", -1011)
        return _Image(self._session, picture)


class _Image:
    def __init__(self, session, picture):
        self._session, self._unreleased = session, picture
        session.images_held += 1
        session.buffer[:] = picture.pixels

    @property
    def _picture(self):
        _rule(self._unreleased, "the image was already released")
        return self._unreleased

    def IsIncomplete(self):
        return not self._picture.complete

    def GetImageStatus(self):
        return 0 if self._picture.complete else 3

    def GetNDArray(self):
        _rule(self._picture.complete, "an incomplete image has no valid pixels")
        return self._session.buffer

    def GetHeight(self):
        return self._picture.pixels.shape[0]

    def GetWidth(self):
        return self._picture.pixels.shape[1]

    def GetPixelFormatName(self):
        return self._picture.pixel_format

    def GetFrameID(self):
        return self._picture.frame_id

    def GetTimeStamp(self):
        return self._picture.timestamp

    def Release(self):
        _rule(self._unreleased, "the image was already released")
        self._unreleased = None
        self._session.images_held -= 1
        self._session.buffer[:] = 0xAB


class _NodeMap:
    def __init__(self, owner, reach, cache):
        self._owner, self._reach, self._cache = owner, reach, cache

    def GetNode(self, name):
        if name in self._owner.features or name in self._owner.commands:
            return _Node(self._owner, name, self._reach, self._cache)
        return None


class _Node:
    """Untyped: its value is reached only through the right kind of pointer."""

    def __init__(self, owner, name, reach, cache):
        self.owner, self.name, self.reach, self.cache = owner, name, reach, cache
        self.feature = owner.features.get(name, Feature(None))

    def GetPrincipalInterfaceType(self):
        if self.name in self.owner.commands:
            return intfICommand
        interface = _INTERFACES[type(self.owner[self.name])]
        return intfIEnumeration if interface == intfIString and self.feature.allowed else interface

    def available(self):
        return self.feature.available()

    def allowed(self):
        allowed = self.feature.allowed
        return allowed() if callable(allowed) else allowed

    def get(self, ignore_cache):
        _rule(self.available(), f"{self.name} is not readable", -2006)
        if ignore_cache or self.name not in self.cache:
            self.reach()
            self.cache[self.name] = self.owner[self.name]
        return self.cache[self.name]

    def set(self, value):
        self.reach()
        if not (self.available() and self.feature.writable()):
            raise SpinnakerException(f"{self.name} is not writable", -2006)
        self.owner[self.name] = self.cache[self.name] = value


class _Pointer:
    def __init__(self, node):
        _rule(node and node.GetPrincipalInterfaceType() == self.interface, "null pointer", -1006)
        self._node = node


class _ValuePointer(_Pointer):
    def GetValue(self, Verify=False, IgnoreCache=False):
        return self._node.get(IgnoreCache)

    def SetValue(self, value):
        _rule(_INTERFACES[type(value)] == self.interface, f"wrong type for {self._node.name}")
        self._node.set(value)


class _NumberPointer(_ValuePointer):
    def GetMin(self):
        return self._node.allowed()[0]

    def GetMax(self):
        return self._node.allowed()[1]

    def SetValue(self, value):
        _rule(self.GetMin() <= value <= self.GetMax(), f"{self._node.name} out of range", -2002)
        super().SetValue(value)


class CBooleanPtr(_ValuePointer):
    interface = intfIBoolean


class CStringPtr(_ValuePointer):
    interface = intfIString


class CIntegerPtr(_NumberPointer):
    interface = intfIInteger


class CFloatPtr(_NumberPointer):
    interface = intfIFloat


class CCommandPtr(_Pointer):
    interface = intfICommand

    def Execute(self):
        self._node.reach()
        self._node.owner.commands[self._node.name]()


class CEnumerationPtr(_Pointer):
    interface = intfIEnumeration

    def GetEntries(self):
        """As bare nodes, and including one that this camera does not offer."""
        offered = [_EntryNode(name, code) for code, name in enumerate(self._node.allowed())]
        return [*offered, _EntryNode("BayerBG8", None)]

    def GetEntryByName(self, name):
        return next((CEnumEntryPtr(e) for e in self.GetEntries() if e.name == name), None)

    def GetCurrentEntry(self, Verify=False, IgnoreCache=False):
        return self.GetEntryByName(self._node.get(IgnoreCache))

    def SetIntValue(self, code):
        _rule(code is not None, f"that entry of {self._node.name} is not available", -2006)
        self._node.set(self._node.allowed()[code])


class _EntryNode:
    def __init__(self, name, code):
        self.name, self.code = name, code

    def available(self):
        return self.code is not None


class CEnumEntryPtr:
    def __init__(self, node):
        self._node, self.available = node, node.available

    def GetSymbolic(self):
        return self._node.name

    def GetValue(self):
        return self._node.code


def IsAvailable(node):
    return node is not None and node.available()


IsReadable = IsAvailable


def _join_bench(folder):
    camera = Blackfly((folder / "generation").read_text())
    camera.light = lambda: float((folder / "lit").exists())
    cameras.append(camera)

    def report():
        with (folder / "audits").open("a") as audits:
            print(json.dumps(audit()), file=audits)

    atexit.register(report)


if "STAND_IN_BENCH" in os.environ:
    _join_bench(Path(os.environ["STAND_IN_BENCH"]))
