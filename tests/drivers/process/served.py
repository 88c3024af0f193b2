import os
import time
from pathlib import Path


class Unpicklable(Exception):
    def __init__(self, code, text):
        super().__init__(f"{code} {text}")


class Served:
    def __init__(self, farewell=None):
        self._farewell = farewell

    def pid(self):
        return os.getpid()

    def echo(self, value, delay_s=0):
        time.sleep(delay_s)
        return value

    def refuse(self):
        raise KeyError("no such node")

    def refuse_oddly(self):
        raise Unpicklable(-1011, "timeout")

    def die(self):
        os._exit(7)

    def close(self):
        if self._farewell:
            Path(self._farewell).write_text("stopped")


def broken_factory():
    raise FileNotFoundError("the SDK is missing")
