"""What every barcode scanner promises. Each check takes a connected scanner, and leaves it so."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from drivers.scanner.interface import Scanner
from hil_tests.contracts import require_refusal


@dataclass(frozen=True)
class ScannerBench:
    scanner: Scanner
    scan: Callable[[], Awaitable[str]]
    """Has one label scanned, and returns the text that is printed on it."""
    patience_s: float = 10

    async def next_code(self, timeout_s: float | None = None) -> str | None:
        try:
            return await asyncio.wait_for(self.scanner.next_code(), timeout_s or self.patience_s)
        except TimeoutError:
            return None


async def check_each_scan_arrives_once_and_in_order(bench: ScannerBench) -> None:
    printed = [await bench.scan(), await bench.scan()]
    read = [await bench.next_code(), await bench.next_code()]
    assert read == printed, f"read {read} from labels that say {printed}"
    assert await bench.next_code(timeout_s=0.1) is None, "a scan arrived twice"


async def check_an_abandoned_wait_loses_no_scan(bench: ScannerBench) -> None:
    assert await bench.next_code(timeout_s=0.05) is None, "a code arrived without a scan"
    printed = await bench.scan()
    assert await bench.next_code() == printed, "the scan was lost"


async def check_it_scans_after_reconnecting(bench: ScannerBench) -> None:
    await bench.scanner.close()
    await bench.scanner.close()
    await require_refusal(bench.next_code(), "reading a closed scanner")
    await bench.scanner.connect()
    printed = await bench.scan()
    assert await bench.next_code() == printed, "the scan was lost"


CHECKS = (
    check_each_scan_arrives_once_and_in_order,
    check_an_abandoned_wait_loses_no_scan,
    check_it_scans_after_reconnecting,
)
