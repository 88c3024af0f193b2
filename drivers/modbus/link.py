"""A blocking Modbus master that never takes one request's reply for another's."""

import contextlib
import logging
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.exceptions import ConnectionException, ModbusException
from pymodbus.pdu import ModbusPdu

from drivers.device import DeviceError, DeviceInfo
from drivers.identity import EMULATED_SERIAL_PREFIX, identify
from drivers.modbus.settings import ModbusSettings

SIGNATURE_ADDRESS = 0xFF00
"""Holding registers that no supported device has. An emulator keeps its serial number there."""
SIGNATURE_WORDS = 8

_Value = TypeVar("_Value")
_ATTEMPTS = 2
_EXCEPTIONS = {1: "illegal function", 2: "illegal address", 3: "illegal value", 4: "device failure"}
_GARBLED = 8
"""The exception with which a Leadshine drive answers a request that fails its checksum."""
_CHECK_LINE = "Check its power, its cable and the `link` settings, then press reset"

# Each failure becomes a DeviceError; pymodbus would also print it, with a dump of frames.
logging.getLogger("pymodbus").setLevel(logging.CRITICAL)


class ModbusRefusal(DeviceError):
    """The device answered, with an exception code."""


class ModbusLink:
    """Opens on demand. Requests may be sent twice, so each must be safe to repeat."""

    def __init__(self, device: str, settings: ModbusSettings) -> None:
        self._device, self._settings = device, settings
        self._id = settings.device_id
        self._in_step = False
        self._client: ModbusSerialClient | ModbusTcpClient
        if settings.serial_port:
            self._client = ModbusSerialClient(
                settings.serial_port,
                baudrate=settings.baud,
                parity=settings.parity[0].upper(),
                stopbits=settings.stop_bits,
                timeout=settings.reply_timeout_s,
                retries=0,
            )
        else:
            self._client = ModbusTcpClient(
                str(settings.host),
                port=settings.tcp_port,
                timeout=settings.reply_timeout_s,
                retries=0,
            )

    def close(self) -> None:
        self._in_step = False
        with contextlib.suppress(OSError):
            self._client.close()

    def identify(self, model: str) -> DeviceInfo:
        """Modbus has no standard serial number, so a real device is known by its address."""
        with contextlib.suppress(ModbusRefusal):
            words = self.read_registers(SIGNATURE_ADDRESS, SIGNATURE_WORDS)
            text = struct.pack(f">{SIGNATURE_WORDS}H", *words).rstrip(b"\0").decode("latin-1")
            if text.startswith(EMULATED_SERIAL_PREFIX):
                return identify(model, text)
        return identify(model, f"id {self._id} at {self._settings.place}")

    def read_coils(self, address: int, count: int) -> list[bool]:
        request = partial(self._client.read_coils, address, count=count, device_id=self._id)
        return self._sized(self._ask(f"reading coil {address}", request).bits[:count], count)

    def read_discrete_inputs(self, address: int, count: int) -> list[bool]:
        read = self._client.read_discrete_inputs
        request = partial(read, address, count=count, device_id=self._id)
        return self._sized(self._ask(f"reading input {address}", request).bits[:count], count)

    def read_registers(self, address: int, count: int) -> list[int]:
        read = self._client.read_holding_registers
        request = partial(read, address, count=count, device_id=self._id)
        return self._sized(self._ask(f"reading register {address:#06x}", request).registers, count)

    def write_coil(self, address: int, on: bool) -> None:
        request = partial(self._client.write_coil, address, on, device_id=self._id)
        self._ask(f"writing coil {address}", request)

    def write_register(self, address: int, value: int, urgent: bool = False) -> None:
        """An urgent write goes out even while the device's replies are being lost."""
        request = partial(self._client.write_register, address, value, device_id=self._id)
        self._ask(f"writing register {address:#06x}", request, urgent)

    def write_registers(self, address: int, values: Sequence[int]) -> None:
        request = partial(self._client.write_registers, address, list(values), device_id=self._id)
        self._ask(f"writing register {address:#06x}", request)

    def _ask(self, what: str, request: Callable[[], ModbusPdu], urgent: bool = False) -> ModbusPdu:
        for _ in range(_ATTEMPTS):
            try:
                if not urgent:
                    self._get_in_step()
                reply = request()
            except (ConnectionException, OSError):
                problem = f"cannot be reached at {self._settings.place}"
            except ModbusException:
                waited = f"{self._settings.reply_timeout_s:g} s"
                problem = f"did not answer within {waited} at {self._settings.place}"
            else:
                if not reply.isError():
                    return reply
                if (code := getattr(reply, "exception_code", 0)) != _GARBLED:
                    reason = _EXCEPTIONS.get(code, f"code {code}")
                    remedy = "Check the device's model, and the addresses in the settings"
                    raise ModbusRefusal(self._device, f"refused {what} ({reason})", remedy)
                problem = f"receives garbled requests at {self._settings.place}"
            self.close()
        raise DeviceError(self._device, problem, _CHECK_LINE)

    def _get_in_step(self) -> None:
        """RTU replies carry no request number, so a late one looks like the next one's.

        Function 4 is used for nothing else, and replies with another function code are skipped.
        Once it is answered, even by a refusal, no older reply is still on its way.
        """
        if self._settings.serial_port and not self._in_step:
            self._client.read_input_registers(0, count=1, device_id=self._id)
            self._in_step = True

    def _sized(self, values: Sequence[_Value], count: int) -> list[_Value]:
        if len(values) != count:
            self.close()
            raise DeviceError(self._device, f"sent {len(values)} values for {count}", _CHECK_LINE)
        return list(values)
