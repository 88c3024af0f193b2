"""An I/O box served by libmodbus, whose bits the test reads and writes directly."""

import contextlib
import ctypes
import ctypes.util
import os
import select
import socket
import threading
import tty
from ctypes import POINTER, c_char, c_char_p, c_int, c_uint8, c_void_p

from tests.support.peers import require_peer


class _Mapping(ctypes.Structure):
    _fields_ = [
        ("sizes_and_starts", c_int * 8),
        ("coils", POINTER(c_uint8)),
        ("discrete_inputs", POINTER(c_uint8)),
    ]


def _load():
    name = ctypes.util.find_library("modbus")
    require_peer(name, "libmodbus5")
    library = ctypes.CDLL(name)
    for function, result, arguments in [
        ("new_tcp", c_void_p, [c_char_p, c_int]),
        ("new_rtu", c_void_p, [c_char_p, c_int, c_char, c_int, c_int]),
        ("mapping_new", POINTER(_Mapping), [c_int] * 4),
        ("set_slave", c_int, [c_void_p, c_int]),
        ("set_socket", c_int, [c_void_p, c_int]),
        ("receive", c_int, [c_void_p, c_char_p]),
        ("reply", c_int, [c_void_p, c_char_p, c_int, POINTER(_Mapping)]),
        ("mapping_free", None, [POINTER(_Mapping)]),
        ("free", None, [c_void_p]),
    ]:
        bound = getattr(library, f"modbus_{function}")
        bound.restype, bound.argtypes = result, arguments
    return library


@contextlib.contextmanager
def libmodbus_box(transport):
    """Yields the driver's `link` settings, and the box's tables."""
    library = _load()
    with contextlib.ExitStack() as stack:
        mapping = library.modbus_mapping_new(32, 16, 0, 0)
        stack.callback(library.modbus_mapping_free, mapping)
        listener, ends = None, []
        if transport == "tcp":
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            link = {"host": "127.0.0.1", "tcp_port": listener.getsockname()[1]}
            context = library.modbus_new_tcp(b"127.0.0.1", link["tcp_port"])
        else:
            ours, theirs = os.openpty()
            stack.callback(os.close, theirs)
            tty.setraw(theirs)
            ends, link = [ours], {"serial_port": os.ttyname(theirs)}
            context = library.modbus_new_rtu(b"unused", 38400, b"N", 8, 1)
            library.modbus_set_slave(context, 1)
        stack.callback(library.modbus_free, context)
        done = threading.Event()

        def serve():
            request = ctypes.create_string_buffer(260)
            while not done.is_set():
                for ready in select.select([*ends, *filter(None, [listener])], [], [], 0.05)[0]:
                    if ready is listener:
                        ends.append(listener.accept()[0].detach())
                        continue
                    library.modbus_set_socket(context, ready)
                    if (size := library.modbus_receive(context, request)) > 0:
                        library.modbus_reply(context, request, size, mapping)
                    elif listener:
                        ends.remove(ready)
                        os.close(ready)
            for end in ends:
                os.close(end)

        thread = threading.Thread(target=serve)
        thread.start()
        stack.callback(thread.join)
        stack.callback(done.set)
        yield link, mapping.contents
