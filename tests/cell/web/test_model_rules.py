"""What lies beneath the Models page, without a station."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from cell.commissioning.bundle_library import BUNDLE, BundleLibrary, BundleOrigin
from cell.commissioning.qualifying import activate, open_ledger
from cell.commissioning.requalifying import Requalification
from cell.commissioning.training_export import require_room
from cell.daemon.configuration import RequestError, load_configuration
from cell.daemon.storage import open_store
from cell.qualification.known_parts import require_unseen, typed_known_parts
from cell.qualification.ledger import Qualified
from cell.records.database import local_time
from cell.records.errors import StorageError
from cell.records.purpose import Purpose
from cell.web.bundle_figures import overview_of
from cell.web.jobs.process import Progress
from cell.web.jobs.qualifying import BundleChangeover
from cell.web.jobs.wording import for_a_page
from cell.web.uploads import Uploads
from drivers.device import Provenance
from models.data.images import DataError
from models.runtime import detector
from models.runtime.bundle import write_manifest
from tests.cell.qualification.cells import Plant, train_on
from tests.support.stored_parts import make_bundle


class Shelf:
    def __init__(self, plant):
        self.own = plant.bundle.sha256
        self.configuration = load_configuration(Path("cell.yaml"), with_bundles=False)
        self.recipe = self.configuration.recipes["plate"]
        self.library = BundleLibrary(self.configuration, self.recipe)

    def add(self, weights, actor="ann"):
        Path("made").mkdir()
        make_bundle(Path("made", BUNDLE), weights)
        origin = BundleOrigin(how="uploaded", actor=actor, time=local_time())
        return self.library.add(Path("made"), origin).sha256

    def change(self, sha256, replaces, rolls_back=False, unqualified=True, camera=Provenance.REAL):
        options = (sha256, replaces, rolls_back, unqualified, "ann", camera)
        return BundleChangeover(self.configuration, self.recipe, *options).run(Progress(Path()))

    def roles(self):
        with open_ledger(self.configuration.settings) as ledger:
            found = overview_of(self.configuration, self.recipe, ledger.records, Provenance.REAL)
        return [(each.role, each.sha256) for each in found.bundles]


@pytest.fixture
def shelf(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(detector.Detector, "__init__", lambda *_: None)
    return Shelf(Plant(monkeypatch.setattr))


def test_a_change_is_only_from_the_bundle_that_was_seen_and_needs_a_qualification(shelf):
    own, first, second = shelf.own, shelf.add(b"first"), shelf.add(b"second")
    assert shelf.roles() == [("active", own), ("candidate", second), ("candidate", first)]
    with pytest.raises(RequestError, match="is not qualified"):
        shelf.change(first, own, unqualified=False)
    assert shelf.change(first, own)["qualified"] is False
    with pytest.raises(RequestError, match="Someone has changed"):
        shelf.change(second, own)
    shelf.change(second, first)
    assert shelf.roles() == [("active", second), ("previous", first), ("earlier", own)]

    with pytest.raises(RequestError, match="does not lead to"):
        shelf.change(own, second, rolls_back=True)
    with pytest.raises(RequestError, match="is not qualified"):
        shelf.change(first, second, rolls_back=True, unqualified=False)
    shelf.change(first, second, rolls_back=True)
    with pytest.raises(RequestError, match="Someone has changed"):
        shelf.change(first, second, rolls_back=True)
    assert shelf.roles() == [("active", first), ("candidate", second), ("previous", own)]


def test_a_candidate_keeps_its_first_origin_and_only_an_unused_one_is_removed(shelf):
    sha256 = shelf.add(b"first")
    assert shelf.add(b"first", actor="bob") == sha256
    assert [each.origin.actor for each in shelf.library.candidates()] == ["ann"]
    with pytest.raises(RequestError, match="is active"):
        shelf.library.remove(shelf.own)
    shelf.library.remove(sha256)
    with pytest.raises(RequestError, match="no longer has"):
        shelf.library.remove(sha256)


def test_an_upload_is_whole_in_order_and_its_owners(tmp_path):
    uploads = Uploads(tmp_path)
    abandoned, token = uploads.begin("ann", 9), uploads.begin("ann", 6)
    for piece in ((0, b"abc"), (0, b"abc")):
        uploads.write(token, "ann", *piece)
    for refused, complaint in [
        (lambda: uploads.write(abandoned, "ann", 0, b"a"), "lapsed"),
        (lambda: uploads.write(token, "bob", 3, b"def"), "lapsed"),
        (lambda: uploads.write(token, "ann", 4, b"ef"), "does not follow"),
        (lambda: uploads.write(token, "ann", 3, b"defg"), "past the file's end"),
        (lambda: uploads.finish(token, "ann"), "Only 3 of 6 bytes"),
    ]:
        with pytest.raises(RequestError, match=complaint):
            refused()
    uploads.write(token, "ann", 3, b"def")
    file = uploads.finish(token, "ann")
    assert [each.read_bytes() for each in file.parent.iterdir()] == [b"abcdef"]
    with pytest.raises(RequestError, match="lapsed"):
        uploads.write(token, "ann", 0, b"later")


def test_a_typed_list_meets_the_rules_of_a_file():
    rows = [(" A ", "good", "", ""), ("", "", "", ""), ("B", "lack of paint", "1,5", "")]
    assert [(p.part_id, p.defect, p.size_mm) for p in typed_known_parts(rows)] == [
        ("A", None, None),
        ("B", "lack_of_paint", 1.5),
    ]
    with pytest.raises(DataError, match="Row 4: part a is listed twice"):
        typed_known_parts([*rows, ("a", "dent", "", "")])


def test_refusals_on_a_page_name_no_option_or_command(shelf):
    parts = typed_known_parts([("A", "good", "", "")])
    unnamed = train_on(make_bundle(Path("unnamed")), "photo.png")
    new = shelf.library.find(shelf.add(b"new")).folder
    for refused in (
        lambda: require_unseen(parts, unnamed.manifest, vouched=False),
        lambda: Requalification(shelf.configuration, shelf.recipe, parts),
        lambda: activate(shelf.configuration, shelf.recipe, new, "ann"),
    ):
        with pytest.raises((RequestError, DataError), match="--") as error:
            refused()
        assert [mark for mark in ("--", "`") if mark in for_a_page(error.value)] == []


def test_an_export_or_an_upload_stops_before_the_cell_would_have_to(shelf, monkeypatch):
    usage, configuration = shutil.disk_usage("."), shelf.configuration
    with open_store(configuration.settings, Path("data"), Purpose.PRODUCTION) as store:
        setup, room = configuration.keep(store, "plate"), []
        for free in range(0, 2 * 10**9, 10**7):
            monkeypatch.setattr(shutil, "disk_usage", lambda _, n=free: usage._replace(free=n))
            with suppress(StorageError):
                require_room(configuration)
                room.append(store.room_for_parts(setup))
    assert min(room) == 5


@pytest.mark.parametrize("camera", [Provenance.REAL, None])
def test_nothing_simulated_is_activated_where_the_camera_may_be_real(shelf, camera):
    configuration, recipe, rehearsed = shelf.configuration, shelf.recipe, shelf.add(b"rehearsed")
    entry = Qualified(
        recipe="plate",
        fingerprint=configuration.fingerprint(recipe, shelf.library.find(rehearsed)),
        passed=True,
        problems=[],
        camera=Provenance.SIMULATED,
        runs=[],
        figures={},
        ranges={},
    )
    with open_ledger(configuration.settings) as ledger:
        ledger.append(entry, "ann", local_time())
    with pytest.raises(RequestError, match="not qualified with a real camera"):
        shelf.change(rehearsed, shelf.own, unqualified=False, camera=camera)
    assert shelf.change(rehearsed, shelf.own, False, False, Provenance.SIMULATED)["qualified"]

    listed = shelf.library.find(shelf.add(b"simulated"))
    write_manifest(listed.folder, listed.manifest.model_copy(update={"simulated_only": True}))
    made = listed.folder.parent.rename("made")
    with pytest.raises(RequestError, match="a real camera refuses it"):
        shelf.change(shelf.library.add(made, listed.origin).sha256, rehearsed, camera=camera)
