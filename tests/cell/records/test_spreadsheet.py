"""Exports as LibreOffice reads them."""

import csv
import io
import shutil
import subprocess
import tempfile
import zipfile
from datetime import timedelta
from xml.etree import ElementTree

import pytest

from cell.records import spreadsheet
from cell.records.export import ExportRefused, as_csv
from tests.support import stored_parts as parts
from tests.support.peers import require_peer
from tests.support.program import invoke

TEXTS = ["007", "=1+1", "1.5", "2027-03-04", "1E5", "'Tür", "<r><t>x</t></r>", "{=1}", "http://a"]
LOCALE = """<oor:items xmlns:oor="http://openoffice.org/2001/registry">
<item oor:path="/org.openoffice.Setup/L10N">
<prop oor:name="ooSetupSystemLocale" oor:op="fuse"><value>{}</value></prop></item></oor:items>"""
OFFICE, TABLE = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "table")
)


@pytest.fixture
def stored(store, setup, clock):
    records = []
    for text in TEXTS:
        clock.now = parts.MORNING
        started = parts.begin(store, setup, text)
        record = store.finish(started, parts.make_judgement("NOK", ["dent"], score=-0.125), 12.345)
        clock.now += timedelta(days=1)
        records.append(store.reviews.add(record.id, "reject", "ann", text))
    return records


def opened(file, locale, *options):
    """Each row's cells by column, as their type, value and the text that is shown."""
    require_peer(soffice := shutil.which("soffice"), "libreoffice-calc")
    profile = file.with_name(locale)
    (profile / "user").mkdir(parents=True, exist_ok=True)
    (profile / "user/registrymodifications.xcu").write_text(LOCALE.format(locale))
    command = [soffice, f"-env:UserInstallation={profile.as_uri()}", "--headless", *options]
    command += ["--convert-to", "fods", "--outdir", profile, file]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    rows = []
    for row in ElementTree.parse(profile / f"{file.stem}.fods").iter(f"{TABLE}table-row"):
        rows.append([])
        for cell in row:
            assert cell.get(f"{TABLE}formula") in (None, "of:=TRUE()", "of:=FALSE()")
            value = cell.get(f"{OFFICE}value") or cell.get(f"{OFFICE}date-value")
            shown = "".join(cell.itertext()).strip()
            repeats = min(int(cell.get(f"{TABLE}number-columns-repeated", 1)), 99)
            rows[-1] += [(cell.get(f"{OFFICE}value-type"), value, shown)] * repeats
    names = [shown for *_, shown in rows[0]]
    return [dict(zip(names, row, strict=False)) for row in rows[1:] if row[0][0]]


@pytest.mark.acceptance
@pytest.mark.parametrize(("locale", "cycle"), [("en-US", "12.345"), ("de-DE", "12,345")])
def test_libreoffice_reads_dates_numbers_and_text(tmp_path, store, stored, locale, cycle):
    for name in ("book.xlsx", "table.csv"):
        result = invoke("export", "--data-dir", store.data_dir, "--out", tmp_path / name)
        assert result.exit_code == 0
    rows = opened(tmp_path / "book.xlsx", locale)
    for column in ("part_id", "review_reason"):
        assert [row[column] for row in rows] == [("string", None, text) for text in TEXTS]
    assert rows[0]["time"] == ("date", "2027-03-04T06:07:08", "2027-03-04 06:07:08")
    assert rows[0]["review_time"][:2] == ("date", "2027-03-05T06:07:08")
    assert rows[0]["cycle_s"] == ("float", "12.345", cycle)
    numbers = [float(rows[0][name][1]) for name in ("score", "defect_x", "utc_offset_h")]
    assert numbers == pytest.approx([-0.125, 1 / 3, 1])

    # As the manual says: commas, UTF-8, English (USA), and special numbers detected.
    rows = opened(tmp_path / "table.csv", locale, "--infilter=CSV:44,34,76,1,,1033,false,true")
    assert rows[0]["local_time"][:2] == ("date", "2027-03-04T06:07:08")
    assert rows[0]["review_local_time"][:2] == ("date", "2027-03-05T06:07:08")
    assert rows[0]["cycle_s"][:2] == ("float", "12.345")
    assert rows[1]["part_id"][0] == "string"


def test_a_workbook_has_typed_cells_and_no_formula(stored):
    with zipfile.ZipFile(io.BytesIO(b"".join(spreadsheet.as_xlsx(stored)))) as book:
        sheet = ElementTree.fromstring(book.read("xl/worksheets/sheet1.xml"))
    cells = {
        cell.get("r"): (cell.get("t"), "".join(cell.itertext()))
        for cell in sheet.findall(".//{*}c")
    }
    assert [cells[f"C{n}"] for n in range(2, 11)] == [("inlineStr", text) for text in TEXTS]
    assert (cells["J1"][1], cells["J2"]) == ("cycle_s", (None, "12.345"))
    # Days since 30 December 1899, by the cell's clock.
    assert float(cells["E2"][1]) == pytest.approx(46450 + (6 * 3600 + 428) / 86400, abs=1e-7)
    assert sheet.find(".//{*}f") is None


def test_the_csv_keeps_its_released_columns_and_times(stored):
    header, row, *_ = csv.reader(io.StringIO("".join(as_csv(stored)).removeprefix("\ufeff")))
    assert header[:5] == ["id", "uid", "part_id", "attempt", "time"]
    fields = dict(zip(header, row, strict=True))
    assert [fields[name] for name in ("time", "review_time", "review_decision", "local_time")] == [
        "2027-03-04T06:07:08.000009+01:00",
        "2027-03-05T06:07:08.000009+01:00",
        "reject",
        "2027-03-04 06:07:08",
    ]


def test_a_workbook_that_is_too_long_or_given_up_leaves_nothing(
    tmp_path, store, stored, monkeypatch
):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(spreadsheet, "MAX_ROWS", 3)
    with pytest.raises(ExportRefused, match="3 rows at most"):
        list(spreadsheet.as_xlsx(stored))
    pieces = spreadsheet.as_xlsx(stored)
    next(pieces)
    pieces.close()
    assert list(scratch.iterdir()) == []
    export = ["export", "--data-dir", store.data_dir, "--out", tmp_path / "book.xlsx"]
    assert (invoke(*export).exit_code, (tmp_path / "book.xlsx").exists()) == (2, False)
    assert invoke(*export, "--last", "3").exit_code == 0
