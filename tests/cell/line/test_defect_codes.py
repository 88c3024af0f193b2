import pytest

from cell.configuration.documents import SettingError
from cell.configuration.line import DefectCodeSettings
from cell.line.defect_codes import load_defect_codes

KINDS = ("scratch", "lack_of_paint", "dent")
CLEAN = "code,name\n5,scratch\n0,lack_of_paint\n30,dent\n"


@pytest.fixture
def load(tmp_path):
    def load(content, kinds=KINDS, **settings):
        path = tmp_path / "codes.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_defect_codes(DefectCodeSettings(file=path, **settings), kinds)

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("\n", "\r").upper(),
        "sep=;\nDefect codes, line 4;;\n;;\n" + CLEAN.replace(",", " ; ") + ";;\nEnd of list",
        'Row,Defect,Defect Code,nioBits\n1,Scratches,05,32\n2,"Lack of paint",0.0,1\n3,Dents,30,x',
        CLEAN + "99,burr\n,\n5,scratch\n",
        "Defect codes\n5;Scratch\n0;Lack-of-paint\n30;Dent\n",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(load, content):
    assert load(content).by_kind == {"scratch": 5, "lack_of_paint": 0, "dent": 30}


def test_a_list_in_the_plants_language(load):
    content = "Código;Designação\n1;Risco\n2;Falta de tinta\n3;Amolgadela\n"
    names = {"scratch": "risco", "lack_of_paint": "Falta de tinta"}
    codes = load(content, column="código", names=names, other=7)
    assert [codes.bits([kind]) for kind in KINDS] == [2, 4, 128]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "one column headed code"),
        ("name,nioBits\nscratch,2\nlack_of_paint,4\ndent,8", "one column headed code"),
        ("1,5,scratch\n2,6,dent", "one column headed code"),
        (CLEAN.replace("30", "31"), "line 4: the code of dent is '31'"),
        (CLEAN.replace("30", "2.5"), "line 4: the code of dent is '2.5'"),
        (CLEAN.replace("30", "1.000"), "line 4: the code of dent is '1.000'"),
        (CLEAN.replace("30", ""), "line 4: the code of dent is ''"),
        (CLEAN + "6,Scratches", "lines 2 and 5: scratch has several codes"),
        (CLEAN.replace("dent", "Delle"), "no row named dent.*defect_codes.names.dent"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "\n" * 1_000_000, "larger than the limit"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_doubtful_list_is_refused_with_its_cause(load, content, problem):
    with pytest.raises(SettingError, match=problem):
        load(content)


def test_relief_without_a_code_is_a_dent_and_no_list_needs_the_gauges_kinds(load):
    codes = load(CLEAN + "7,Craters\n8,Gloss", kinds=(*KINDS, "bump", "colour"))
    kinds = ("bump", "inclusion", "run", "form", "crater", "gloss", "colour", "unknown")
    assert [codes.code(kind) for kind in kinds] == [30, 30, 30, 30, 7, 8, None, None]
    assert [load(CLEAN, other=9).code(kind) for kind in ("bump", "colour")] == [30, 9]


def test_a_list_stays_valid_if_it_uses_a_gauges_word_for_something_else(load):
    codes = load(CLEAN + "99,Unknown\n11,warp,Form\n12,twist,Form")
    assert (codes.code("unknown"), codes.code("form")) == (None, 30)
