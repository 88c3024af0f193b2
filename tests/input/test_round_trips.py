"""Whatever is written in a format that we parse comes back as it was."""

import asyncio
import csv
import json
import os
from contextlib import closing
from datetime import datetime, time, timedelta, timezone
from itertools import groupby

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pydantic import BaseModel, TypeAdapter

from cell.cli.searching import parse_span
from cell.configuration.documents import load_document
from cell.configuration.production import TimeOfDay
from cell.configuration.schema import Address, HostPort
from cell.line.mes import length_prefixed, read_document
from cell.line.plc.registers import text_to_words, words_to_text
from drivers.scanner.serial_port import SerialScanner
from drivers.scanner.settings import SerialScannerSettings
from drivers.turntable.grbl import GrblLink, GrblStatus
from models.data.labels.files import LabelFile
from models.data.tables import read_rows

few = settings(max_examples=25)
WORDS = st.text(st.characters(categories=["L", "N", "P", "S"]) | st.just(" "), min_size=1)
TEXT = WORDS.map(str.strip).filter(bool)
MASKS = arrays(bool, st.tuples(st.integers(1, 40), st.integers(1, 40))).filter(np.any)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("written")


class Sheet(BaseModel):
    texts: dict[str, list[str]]
    numbers: list[float]


@few
@given(
    st.dictionaries(TEXT.filter(lambda key: key != "<<"), st.lists(WORDS, max_size=3), max_size=3),
    st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=3),
    st.booleans(),
)
def test_yaml(folder, texts, numbers, flow):
    fields, path = {"texts": texts, "numbers": numbers}, folder / "sheet.yaml"
    path.write_text(yaml.safe_dump(fields, default_flow_style=flow, allow_unicode=True), "utf-8")
    assert load_document(path, Sheet) == Sheet(**fields)
    path.write_text("")
    overrides = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in fields.items()]
    assert load_document(path, Sheet, overrides) == Sheet(**fields)


@few
@given(st.ip_addresses().map(str) | st.just("mes-1.plant.example"), st.integers(1, 65535))
def test_an_address(host, port):
    assert TypeAdapter(Address).validate_python(str(HostPort(host, port))) == HostPort(host, port)


@few
@given(st.builds(time, st.integers(0, 23), st.integers(0, 59)), st.sampled_from(["%H", "%-H"]))
def test_a_time_of_day(moment, hours):
    assert TypeAdapter(TimeOfDay).validate_python(moment.strftime(f"{hours}:%M")) == moment


@few
@given(st.integers(0, 4 * 10**9), st.integers(-12, 14), st.sampled_from("T "))
def test_a_moment_to_search_from(seconds, offset_h, separator):
    moment = datetime.fromtimestamp(seconds, timezone(timedelta(hours=offset_h)))
    assert parse_span(moment.isoformat(separator), None) == (moment, None)


@few
@given(
    st.lists(st.lists(TEXT, min_size=2, max_size=2), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_a_table(folder, rows, separator, quoting, ending, encoding):
    with (folder / "table.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting, lineterminator=ending)
        writer.writerows([["Line 4"], [], ["Serial", "LABEL"], *rows, ["", ""]])
    columns = {"part": ["serial"], "label": []}
    header, found = read_rows(folder / "table.csv", columns, ["part", "label"])
    assert (header, found) == (["part", "label"], list(enumerate(rows, 4)))


def run_lengths(pixels):
    return [0] * int(pixels[0]) + [len(list(run)) for _, run in groupby(pixels)]


def compressed(lengths):
    """COCO's text: each number in the fewest groups of five bits that hold its sign."""
    text = ""
    for place, length in enumerate(lengths):
        number = length - (lengths[place - 2] if place > 2 else 0)
        groups = max(number, ~number).bit_length() // 5 + 1
        for group in range(groups):
            text += chr(48 + (number >> 5 * group & 31) + 32 * (group < groups - 1))
    return text


def drawn(path, content, shape):
    path.write_text(content)
    (annotation,) = LabelFile.read(path).annotations
    return annotation.masks(shape)["dent"]


@few
@given(MASKS, st.sampled_from([list, compressed]))
def test_a_coco_mask(folder, mask, form):
    outline = {"counts": form(run_lengths(mask.ravel("F"))), "size": mask.shape}
    file = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "dent"}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": outline}],
    }
    assert (drawn(folder / "coco.json", json.dumps(file), mask.shape) == mask).all()


@few
@given(MASKS, st.integers(-3, 20), st.integers(-3, 20))
def test_a_cvat_mask_that_may_overhang(folder, mask, top, left):
    mask = np.pad(mask, (3, 0))
    canvas, (rows, columns) = np.zeros((70, 70), bool), mask.shape
    canvas[3 + top : 3 + top + rows, 3 + left : 3 + left + columns] = mask
    lengths = ", ".join(map(str, run_lengths(mask.ravel())))
    file = f"""<annotations><image name="a.png" width="50" height="50">
        <mask label="dent" rle="{lengths}" left="{left}" top="{top}"
              width="{columns}" height="{rows}"/>
        <box label="dent" xtl="0" ytl="0" xbr="1" ybr="1"/></image></annotations>"""
    canvas[3, 3] = True
    assert (drawn(folder / "cvat.xml", file, (50, 50)) == canvas[3:53, 3:53]).all()


@few
@given(WORDS, st.integers(1, 20), st.booleans())
def test_text_in_registers(text, count, swapped):
    back = words_to_text(text_to_words(text, count, swapped), swapped)
    fitting = [text[:n] for n in range(len(text) + 1) if len(text[:n].encode()) <= 2 * count]
    assert back == fitting[-1]


def pieces(content, size):
    return [content[start : start + size] for start in range(0, len(content), size)]


@few
@given(st.lists(st.integers(), min_size=1, max_size=3), st.booleans(), st.integers(1, 30))
def test_mes_frames_however_they_are_split(codes, counts_prefix, size):
    async def received():
        reader = asyncio.StreamReader()
        stream = b"".join(
            length_prefixed(b'<r code="%d"/>' % code, counts_prefix) for code in codes
        )
        for number, piece in enumerate(pieces(stream, size)):
            asyncio.get_running_loop().call_later(number * 1e-5, reader.feed_data, piece)
        return [int((await read_document(reader, counts_prefix, 999)).get("code")) for _ in codes]

    assert asyncio.run(received()) == codes


@pytest.fixture(scope="module")
def terminal():
    """The device's end of a serial line, and the name of ours."""
    theirs, ours = os.openpty()
    yield theirs, os.ttyname(ours)
    os.close(theirs)
    os.close(ours)


@few
@given(
    st.lists(TEXT, min_size=1, max_size=3),
    st.sampled_from(["{}\r", "{}\r\n", "{}\t", "\x02{}\x03"]),
    st.integers(1, 9),
)
def test_barcodes_however_they_are_split(terminal, codes, form, size):
    async def scanned():
        section = {"driver": "serial", "serial_port": terminal[1], "timeout_s": 30}
        scanner = SerialScanner(SerialScannerSettings(**section))
        await scanner.connect()
        for piece in pieces("".join(map(form.format, codes)).encode(), size):
            os.write(terminal[0], piece)
            await asyncio.sleep(0)
        try:
            return [await scanner.next_code() for _ in codes]
        finally:
            await scanner.close()

    assert asyncio.run(scanned()) == codes


@few
@given(st.binary(max_size=300), st.integers(-720_000, 720_000), st.integers(1, 40))
def test_a_grbl_status_after_any_noise(terminal, noise, millidegrees, size):
    report = f"\r\n<Hold:1|MPos:{millidegrees / 1000:.3f},0.000,0.000|FS:0,0>\r\n".encode()
    with closing(GrblLink(terminal[1], 115200, timeout_s=30)) as link:
        waiting = pieces(noise + report, size)
        link.write = lambda _: [os.write(terminal[0], waiting.pop(0)) for _ in list(waiting)]
        assert link.status() == GrblStatus("Hold:1", millidegrees / 1000)
