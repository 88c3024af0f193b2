"""XML behind a four-byte, big-endian length."""

import asyncio
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring

from cell.line.delivery import Undelivered

_PREFIX_BYTES = 4


def frame(xml: bytes, includes_prefix: bool) -> bytes:
    """The XML behind its length, as four big-endian bytes."""
    return (len(xml) + _PREFIX_BYTES * includes_prefix).to_bytes(_PREFIX_BYTES) + xml


async def read_frame(
    reader: asyncio.StreamReader, includes_prefix: bool, max_bytes: int
) -> Element:
    """Raises Undelivered for anything but one whole, well-formed document."""
    try:
        announced = int.from_bytes(await reader.readexactly(_PREFIX_BYTES))
        size = announced - _PREFIX_BYTES * includes_prefix
        if not 0 < size <= max_bytes:
            raise Undelivered(
                f"the reply gives its length as {announced} bytes, and the limit is {max_bytes}"
            )
        xml = await reader.readexactly(size)
    except asyncio.IncompleteReadError:
        raise Undelivered("the connection closed before a whole reply had come") from None
    try:
        return fromstring(xml.rstrip(b"\0"), forbid_dtd=True)
    except (ParseError, ValueError, LookupError) as error:
        raise Undelivered(f"the reply is not plain, well-formed XML ({error!s:.200})") from None
