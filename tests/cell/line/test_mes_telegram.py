from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cell.configuration.line import MesSettings
from cell.line.defect_codes import DefectCodes
from cell.line.mes import length_prefixed, telegram
from tests.cell.line.cells import message
from tests.support.line_peers import item, res_head


def parsed(message, **settings):
    return ElementTree.fromstring(telegram(message, MesSettings(**settings), DefectCodes()))


def test_the_length_counts_bytes_and_itself():
    assert length_prefixed(b"x" * 700, includes_prefix=True)[:4] == bytes.fromhex("000002C0")
    assert length_prefixed("é".encode(), includes_prefix=False) == b"\0\0\0\2\xc3\xa9"


def test_a_telegram_has_the_papers_fields():
    root = parsed(message("NOK", ["dent", "stain"]))
    assert root.find("header").attrib == {
        "eventId": "41",
        "eventName": "partProcessed",
        "version": "1.0",
        "eventSwitch": "-1",
        "contentType": "3",
        "timeStamp": "2027-03-04T06:07:08.123+01:00",
    }
    assert root.find("header/location").attrib == {
        **dict.fromkeys(["lineNo", "statNo", "statIdx", "fuNo", "workPos", "toolPos"], "1"),
        **{"application": "PLC", "processName": "Defect_detection", "processNo": "1"},
    }
    assert root.find("event/partProcessed").attrib == {"identifier": "P-1"}
    dent, stain = root.findall("body/structArrays/array/values/item")
    assert dent.attrib == {
        **{"name": "dent", "code": "3", "confidence": "0.970", "face": "top"},
        **{"x": "12.346", "y": "-4.000", "size": "7.500", "unit": "mm"},
    }
    assert (stain.get("name"), stain.get("code")) == ("stain", "-1")
    declared = root.findall("body/structArrays/array/structDef/item")
    assert [column.get("name") for column in declared] == list(dent.attrib)
    assert "".join(column.get("dataType") for column in declared) == "83484448"


@pytest.mark.parametrize(
    ("verdict", "kinds", "expected"),
    [
        ("OK", [], ("1", "0")),
        ("NOK", ["scratch"], ("2", "2")),
        ("NOK", ["lack_of_paint"], ("2", "4")),
        ("NOK", ["dent", "scratch", "dent"], ("2", "10")),
        ("NOK", ["stain"], ("2", "0")),
        ("REVIEW", ["dent"], ("2", "8")),
        ("ERROR", [], ("2", "0")),
    ],
)
def test_only_ok_is_result_1_and_kinds_combine_by_or(verdict, kinds, expected):
    head = res_head(parsed(message(verdict, kinds)))
    assert (head["result"], head["nioBits"]) == expected


@pytest.mark.parametrize(
    ("verdict", "decision", "expected"),
    [
        ("REVIEW", "accept", ("1", "0")),
        ("REVIEW", "reject", ("2", "8")),
        ("OK", "reject", ("2", "8")),
    ],
)
def test_a_follow_up_carries_the_persons_decision_beside_the_verdict(verdict, decision, expected):
    review = {"decision": decision, "reviewer": "qa", "reason": "seen", "time": "2027-03-05T01:02Z"}
    root = parsed(message(verdict, ["dent"], review=review))
    assert (res_head(root)["result"], res_head(root)["nioBits"]) == expected
    names = ("verdict", "reviewDecision", "reviewer", "inspectionId")
    assert [item(root, name) for name in names] == [verdict, decision, "qa", "inspection-uid"]
    assert root.find("header").get("timeStamp") == "2027-03-05T01:02:00.000+00:00"


def test_site_settings_reach_the_telegram():
    root = parsed(
        message("ERROR", ["dent", "scratch"]),
        location={"line_no": 77},
        header={"timeStamp": None, "version": "2.0"},
        res_head={"machineID": "M<1>", "typeVar": None},
        type_no={"plate": "0445"},
        results={"error": 0},
        nio_bits="worst",
        data_types={"integer": 2},
        max_defects=1,
    )
    header = root.find("header")
    assert (header.get("timeStamp"), header.get("version")) == (None, "2.0")
    assert header[0].get("lineNo") == "77"
    expected = {"result": "0", "typeNo": "0445", "workingCode": "0", "nioBits": "8"}
    assert res_head(root) == expected | {"machineID": "M<1>"}
    assert len(root.findall("body/structArrays/array/values/item")) == 1
    assert root.find("body/items/item[@name='defectCount']").attrib == {
        "name": "defectCount",
        "value": "2",
        "dataType": "2",
    }


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ('"/><resHead result="1"/>&amp;]]>', None),
        ("a\tb\r\nc  größe 部品 🔩\x85\u2028", None),
        ("01\x1d10\x00\udc80\uffff", r"01\x1d10\x00\udc80\uffff"),
    ],
)
def test_a_part_id_stays_text(typed, sent):
    assert parsed(message(part_id=typed)).find("event/*").get("identifier") == (sent or typed)


@given(st.text(st.characters(exclude_categories=[])))
def test_no_text_changes_a_telegrams_shape(text):
    def shape(text):
        root = parsed(message("NOK", [f"{text}?"], part_id=text, reason=text, recipe=text))
        return res_head(root)["result"], [(each.tag, list(each.attrib)) for each in root.iter()]

    assert shape(text) == shape("plain")


def test_every_kind_is_sent_and_relief_without_a_code_as_a_dent():
    root = parsed(message("NOK", ["bump", "form", "gloss", "unknown"]))
    rows = root.findall("body/structArrays/array/values/item")
    expected = [("dent", "3"), ("dent", "3"), ("gloss", "-1"), ("unknown", "-1")]
    assert [(row.get("name"), row.get("code")) for row in rows] == expected
    assert res_head(root)["nioBits"] == "8"


def test_share_and_exclusions_only_add_items_which_an_mes_may_be_spared():
    curve = {"name": "curved-1", "area_mm2": 51663, "because": "by <eye>"}
    stated = message(inspected_share=0.9996, exclusions=[curve])
    root = parsed(stated)
    assert item(root, "inspectedShare") == "0.9996"
    assert item(root, "notInspected") == "curved-1 (51,663 mm²): by <eye>"
    spared = parsed(stated, omit_items=["inspectedShare", "notInspected"])
    assert ElementTree.tostring(spared) == ElementTree.tostring(parsed(message()))
