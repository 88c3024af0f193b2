"""COCO's instance format: polygons, plain or compressed run lengths, or just boxes."""

from pathlib import Path

from pydantic import BaseModel, Field

from models.data.labels import regions
from models.data.labels.regions import Annotation, Region, Runs
from models.windows import Window

_Id = int | str


class _Image(BaseModel):
    id: _Id
    file_name: str = Field(min_length=1)
    height: int | None = None
    width: int | None = None


class _Category(BaseModel):
    id: _Id
    name: str = Field(pattern=r"\S")


class _RunLengths(BaseModel):
    counts: list[int] | str
    size: tuple[int, int]


class _Instance(BaseModel):
    image_id: _Id
    category_id: _Id
    segmentation: list[list[float]] | _RunLengths | None = None
    bbox: list[float] | None = None


class _File(BaseModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Instance]


def annotations(path: Path, document: object) -> list[Annotation]:
    file = _File.model_validate(document)
    labels = {str(category.id): category.name for category in file.categories}
    drawn: dict[str, list[Region]] = {str(image.id): [] for image in file.images}
    if len(drawn) < len(file.images) or len(labels) < len(file.categories):
        raise ValueError("two images, or two categories, share an id")
    for instance in file.annotations:
        image, category = str(instance.image_id), str(instance.category_id)
        if image not in drawn or category not in labels:
            raise ValueError(f"an annotation's image {image} or category {category} is not listed")
        drawn[image] += _regions(labels[category], instance)
    return [
        Annotation(
            file=path,
            image_name=image.file_name,
            shape=(image.height, image.width) if image.height and image.width else None,
            regions=tuple(drawn[str(image.id)]),
        )
        for image in file.images
    ]


def _regions(label: str, instance: _Instance) -> list[Region]:
    outline = instance.segmentation
    if isinstance(outline, _RunLengths):
        counts = _expanded(outline.counts) if isinstance(outline.counts, str) else outline.counts
        return [Region(label, Runs(tuple(counts), Window(0, 0, *outline.size), "F"))]
    if outline and any(outline):
        if any(len(flat) % 2 for flat in outline):
            raise ValueError(f"a polygon on image {instance.image_id} has an x without a y")
        pairs = [list(zip(flat[::2], flat[1::2], strict=True)) for flat in outline if flat]
        return [Region(label, regions.polygon(points)) for points in pairs]
    if instance.bbox is None or len(instance.bbox) != 4:
        raise ValueError(f"an annotation on image {instance.image_id} has no outline and no box")
    left, top, width, height = instance.bbox
    return [Region(label, regions.box(left, top, left + width, top + height), is_box=True)]


def _expanded(text: str) -> list[int]:
    """A character holds five bits of a signed number, lowest first, and a bit for "more follows".

    From the fourth on, a number is a run's difference from the last run of its colour.
    """
    lengths: list[int] = []
    number = bits = 0
    for character in text:
        code = ord(character) - ord("0")
        if not 0 <= code < 64 or bits > 40:
            raise ValueError("a compressed mask is damaged")
        number |= (code & 31) << bits
        bits += 5
        if code < 32:
            number -= (code >= 16) << bits
            lengths.append(number + (lengths[-2] if len(lengths) > 2 else 0))
            number = bits = 0
    return lengths
