import base64
import json
import pickle

import cv2
import numpy as np
import pytest
from PIL import Image

from models.data.entries import load
from models.data.images import DataError, read_rgb
from models.data.labels.files import LabelFile, masks_for
from models.data.layouts import read_layout


def drawn(text):
    return [[mark == "#" for mark in row] for row in text.split()]


def picture(path, shape=(3, 4)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full(shape, 90, np.uint8)).save(path)
    return path


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(document if isinstance(document, str) else json.dumps(document))
    return path


def coco(*outlines, names=("a.png",), size=(3, 4)):
    return {
        "images": [
            {"id": n, "file_name": name, "height": size[0], "width": size[1]}
            for n, name in enumerate(names)
        ],
        "categories": [{"id": 5, "name": "Dent"}],
        "annotations": [{"image_id": 0, "category_id": 5} | outline for outline in outlines],
    }


def cvat(shapes):
    return f'<annotations><image name="a.png" width="4" height="3">{shapes}</image></annotations>'


def labelme(*shapes, **more):
    listed = [{"label": "dent", "shape_type": how, "points": at} | rest for how, at, rest in shapes]
    return {"imagePath": "a.png", "shapes": listed} | more


PATCH = base64.b64encode(cv2.imencode(".png", np.uint8([[1, 1], [0, 1]]))[1]).decode()
BOX = {"segmentation": [], "bbox": [1, 0, 2, 2]}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (coco({"segmentation": [[1, 0, 3, 0, 3, 2, 1, 2]]}), ".##. .##. ...."),
        (coco(BOX), ".##. .##. ...."),
        (coco({"bbox": [3, 2, 9, 9]}), ".... .... ...#"),
        (coco({"bbox": [1.1, 1.1, 0.2, 0.2]}), ".... .#.. ...."),
        (coco({"segmentation": {"size": [3, 4], "counts": [1, 3, 8]}}), ".#.. #... #..."),
        # Runs of 1, 3, 2, 1 and 5, the last two as differences of -2 and 3.
        (coco({"segmentation": {"size": [3, 4], "counts": "132N3"}}), ".##. #... #..."),
        (
            cvat('<mask label="dent" rle="1, 3, 2" left="1" top="1" width="3" height="2"/>'),
            ".... ..## .#..",
        ),
        (
            cvat('<box label="dent" xtl="0" ytl="1" xbr="3" ybr="2" rotation="90"/>'),
            ".#.. .#.. .#..",
        ),
        (
            cvat('<ellipse label="dent" cx="1.5" cy="1.5" rx="2" ry=".3" rotation="45"/>'),
            "#... .#.. ..#.",
        ),
        (labelme(("rectangle", [[3, 2], [1, 0]], {})), ".##. .##. ...."),
        (labelme(("circle", [[1.5, 1.5], [1.5, 2.7]], {})), ".#.. ###. .#.."),
        (labelme(("mask", [[2, 1], [3, 2]], {"mask": PATCH})), ".... ..## ...#"),
        (labelme(("polygon", [[0, 0], [4, 3], [4, 0], [0, 3]], {})), "#..# #### #..#"),
        (
            labelme(
                ("rectangle", [[0, 0], [3, 3]], {}),
                ("rectangle", [[1, 1], [2, 2]], {"label": "_background_"}),
            ),
            "###. #.#. ###.",
        ),
    ],
)
def test_shapes_on_paper(tmp_path, document, expected):
    file = write(tmp_path / ("l.xml" if isinstance(document, str) else "l.json"), document)
    masks = masks_for(file, picture(tmp_path / "a.png"))
    assert {kind: mask.tolist() for kind, mask in masks.items()} == {"dent": drawn(expected)}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (coco(BOX, size=(4, 3)), "at 3×4, but the image is 4×3, as if EXIF"),
        (coco({"bbox": [50, 50, 2, 2]}), "outside the image"),
        (coco({"bbox": [0, 0, float("nan"), 2]}), "not pairs of pixel coordinates"),
        (coco({"segmentation": {"size": [3, 4], "counts": [1, 10**12]}}), "do not fit"),
        (coco({"segmentation": {"size": [3, 4], "counts": [12]}}), "marks no pixel"),
        (coco({"segmentation": [[1, 2, 3]]}), "an x without a y"),
        (coco(BOX | {"category_id": 6}), "category 6 is not listed"),
        (coco({}), "no outline and no box"),
        (coco(names=["b.png"]), "no image named a.png"),
        (labelme(("cuboid", [[0, 0]], {})), "cuboid of 1 points"),
        (cvat('<box label="dent"/>'), "has no xtl"),
        ("<annotations><track/></annotations>", "CVAT for images"),
        ('<!DOCTYPE a [<!ENTITY e "x">]><annotations>&e;</annotations>', "not a usable"),
        ("<annotations>", "not a usable"),
        ({"exposure": 3}, "not a LabelMe, COCO or CVAT file"),
    ],
)
def test_a_bad_label_file_is_named(tmp_path, document, message):
    file = write(tmp_path / ("l.xml" if isinstance(document, str) else "l.json"), document)
    with pytest.raises(DataError, match=f"{file.name}: .*{message}"):
        masks_for(file, picture(tmp_path / "a.png"))


def test_a_coco_export_with_splits_and_repeated_names(tmp_path):
    for split in ("train", "test"):
        write(tmp_path / f"annotations/instances_{split}.json", coco(BOX, names=["a.png", "b.png"]))
        picture(tmp_path / f"images/{split}/a.png")
        picture(tmp_path / f"images/{split}/b.png")
    found = read_layout(tmp_path)
    assert [(e.part, e.defect, e.split) for e in found.entries] == [
        ("images/test/a.png", "dent", "test"),
        ("images/test/b.png", None, "test"),
        ("images/train/a.png", "dent", "train"),
        ("images/train/b.png", None, "train"),
    ]
    assert "count as good because nothing is drawn on them (2)" in found.warnings()[0]
    assert read_layout(tmp_path / "annotations/instances_test.json").entries == found.entries[:2]
    assert load(pickle.loads(pickle.dumps(found.entries[0]))).masks["dent"].sum() == 4


def test_labelme_leaves_out_an_unlabelled_image_unless_its_folder_says_good(tmp_path):
    for name in ("a.png", "renamed.png", "forgotten.png", "good/c.png"):
        picture(tmp_path / name)
    write(tmp_path / "a.json", labelme(flags={"rust": True, "dent": False}))
    write(tmp_path / "renamed.json", labelme(("point", [[1, 1]], {})))
    found = read_layout(tmp_path)
    defects = {entry.part: entry.defect for entry in found.entries}
    assert defects == {"a.png": "rust", "renamed.png": "dent", "good/c.png": None}
    assert found.warnings()[0].endswith("forgotten.png")


def test_augmented_copies_are_one_part(tmp_path):
    names = [picture(tmp_path / f"a_jpg.rf.{copy}.png").name for copy in ("1f", "2e")]
    write(tmp_path / "_annotations.coco.json", coco(names=names))
    assert {entry.part for entry in read_layout(tmp_path).entries} == {"a_jpg"}


def test_an_index_gives_parts_to_a_label_file_and_must_agree_with_it(tmp_path):
    picture(tmp_path / "a.png")
    write(tmp_path / "l.json", coco(BOX))
    write(tmp_path / "index.csv", "image,mask,label,part\na.png,l.json,dent,p7")
    (entry,) = read_layout(tmp_path).entries
    assert (entry.part, load(entry).masks["dent"].sum()) == ("p7", 4)
    write(tmp_path / "index.csv", "image,mask,label\na.png,l.json,good")
    with pytest.raises(DataError, match=r"labelled good, but .* marks dent"):
        read_layout(tmp_path)


def test_three_tools_draw_the_same_pictures_alike(public_data):
    root = public_data / "annotations/three-tools"
    shapes, crack = root / "cvat1.1/images/shapes.jpg", root / "cvat1.1/images/crack.jpeg"
    by_cvat = masks_for(root / "cvat1.1/annotations.xml", shapes)
    by_coco = masks_for(root / "coco1.0/annotations/instances_default.json", shapes)
    by_labelme = masks_for(root / "labelme/shapes.json", shapes)
    by_labelme["ellipse"] |= by_labelme["circle"]

    def overlap(first, second):
        return (first & second).sum() / (first | second).sum()

    for kind in ("triangle", "rectangle", "ellipse"):
        assert overlap(by_cvat[kind], by_coco[kind]) > 0.97
        assert overlap(by_cvat[kind], by_labelme[kind]) > 0.95
    # The export states an area of 19189.
    assert by_coco["triangle"].sum() == pytest.approx(19189, rel=0.002)
    cracks = [
        masks_for(root / f, crack)["crack"]
        for f in ("cvat1.1/annotations.xml", "labelme/crack.json")
    ]
    assert overlap(*cracks) > 0.4


def test_labelme_s_embedded_images_are_used_and_missing_ones_are_named(public_data):
    root = public_data / "annotations/three-tools"
    loaded = [load(entry) for entry in read_layout(root / "labelme").entries]
    assert [each.sample.grid_shape for each in loaded] == [(720, 1280), (643, 588)]
    with pytest.raises(DataError, match=r"(?s)2 of 4 .*birds.jpg.*strawberry.jpg"):
        read_layout(root / "cvat1.1")


def test_compressed_runs_give_exactly_the_published_masks(public_data):
    root = public_data / "annotations/coco-rle"
    published = json.loads((root / "panoptic_examples.json").read_bytes())
    names = {category["id"]: category["name"] for category in published["categories"]}
    file = LabelFile.read(root / "panoptic_coco_detection_format.json")
    compared = 0
    for image in published["annotations"]:
        path = root / "panoptic_examples" / image["file_name"]
        ids = read_rgb(path) @ np.array([1, 256, 256**2])
        for kind, mask in file.annotation_of(path).masks(ids.shape).items():
            segments = [
                segment["id"]
                for segment in image["segments_info"]
                if names[segment["category_id"]].replace("-", "_").replace(" ", "_") == kind
            ]
            np.testing.assert_array_equal(mask, np.isin(ids, segments))
            compared += 1
    assert compared > 8
