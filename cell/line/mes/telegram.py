"""An outbox message as an OpCon-style XML telegram. The same message gives the same bytes."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from pydantic.alias_generators import to_camel

from cell.configuration.inspected import Exclusion
from cell.configuration.line import MesSettings
from cell.inspection.judgement import Verdict
from cell.line.defect_codes import DefectCodes
from cell.records.outbox import Message
from cell.records.record import Decision

# XML 1.0 has no way to write these, not even as character references.
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_DEFECT_COLUMNS = {
    "name": "text",
    "code": "integer",
    "confidence": "real",
    "face": "text",
    "x": "real",
    "y": "real",
    "size": "real",
    "unit": "text",
}


def telegram(message: Message, settings: MesSettings, codes: DefectCodes) -> bytes:
    """The same message always gives the same bytes."""
    payload, root = message.payload, Element("root")
    review = payload.get("review")
    moment = datetime.fromisoformat(review["time"] if review else payload["finished_at"])
    header = {
        "eventId": message.sequence,
        "eventName": settings.event_name,
        "version": "1.0",
        "eventSwitch": -1,
        "contentType": 3,
        "timeStamp": moment.isoformat(timespec="milliseconds"),
    }
    location = {to_camel(name): value for name, value in settings.location}
    _add(_add(root, "header", header | settings.header), "location", location)
    _add(_add(root, "event"), settings.event_name, {"identifier": payload["part_id"]})
    body = _add(root, "body")
    _add(_add(body, "structs"), "resHead", _res_head(payload, settings, codes))
    items, types = _add(body, "items"), dict(settings.data_types)
    for name, value in _items(message).items():
        data_type = types["integer" if isinstance(value, int) else "text"]
        _add(items, "item", {"name": name, "value": value, "dataType": data_type})
    for name, value, kind in _inspected_items(payload):
        if name not in settings.omit_items:
            _add(items, "item", {"name": name, "value": value, "dataType": types[kind]})
    if defects := payload["defects"][: settings.max_defects]:
        _add_defects(body, defects, types, codes)
    xml: bytes = tostring(root, encoding="UTF-8", xml_declaration=True)
    return xml


def _res_head(
    payload: Mapping[str, Any], settings: MesSettings, codes: DefectCodes
) -> dict[str, object]:
    verdict = Verdict(payload["verdict"])
    if review := payload.get("review"):
        verdict = Verdict.OK if review["decision"] == Decision.ACCEPT else Verdict.NOK
    kinds = [defect["kind"] for defect in payload["defects"] if verdict is not Verdict.OK]
    return {
        "result": getattr(settings.results, verdict.lower()),
        "typeNo": settings.type_no.get(payload["recipe"], payload["recipe"]),
        "typeVar": "",
        "workingCode": 0,
        "nioBits": codes.bits(kinds[:1] if settings.nio_bits == "worst" else kinds),
        **settings.res_head,
    }


def _items(message: Message) -> dict[str, str | int]:
    payload = message.payload
    items = {
        "messageId": message.id,
        "inspectionId": payload["uid"],
        "attempt": payload["attempt"],
        "verdict": payload["verdict"],
        "reason": payload["reason"],
        "provenance": payload["provenance"],
        "defectCount": len(payload["defects"]),
    }
    if review := payload.get("review"):
        items |= {
            "reviewDecision": review["decision"],
            "reviewer": review["reviewer"],
            "reviewReason": review["reason"],
        }
    return items


def _inspected_items(payload: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Name, value and type. Messages that release 0.1.0 queued have neither item."""
    if (share := payload.get("inspected_share")) is not None:
        yield "inspectedShare", f"{share:.4f}", "real"
    if exclusions := payload.get("exclusions"):
        yield "notInspected", "; ".join(str(Exclusion(**each)) for each in exclusions), "text"


def _add_defects(
    body: Element, defects: list[dict[str, Any]], types: Mapping[str, int], codes: DefectCodes
) -> None:
    array = _add(_add(body, "structArrays"), "array", {"name": "defects"})
    definition, values = _add(array, "structDef"), _add(array, "values")
    for name, kind in _DEFECT_COLUMNS.items():
        _add(definition, "item", {"name": name, "dataType": types[kind]})
    for defect in defects:
        kind, code = codes.sent_as(defect["kind"]), codes.code(defect["kind"])
        row = defect | {"name": kind, "code": -1 if code is None else code}
        _add(values, "item", {name: row[name] for name in _DEFECT_COLUMNS})


def _add(parent: Element, tag: str, attributes: Mapping[str, object] | None = None) -> Element:
    given = {name: _text(value) for name, value in (attributes or {}).items() if value is not None}
    return SubElement(parent, tag, given)


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return _NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], str(value))
