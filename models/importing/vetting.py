"""Reads a Keras file's description as data, and refuses any that could run code when loaded."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from models.runtime.bundle import BundleError

_MAX_DESCRIPTION_BYTES = 20_000_000
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"

# Keras's own safe mode has had holes, so only what is known to be arithmetic is let through.
_PLAIN_CLASSES_BY_JOB = (
    "Functional Model Sequential InputLayer DTypePolicy FloatDTypePolicy Policy TensorShape",
    "__keras_tensor__ __tensor__ __numpy__ __tuple__ __slice__ __ellipsis__",
    "Conv2D DepthwiseConv2D SeparableConv2D Dense BatchNormalization LayerNormalization",
    "MaxPooling2D AveragePooling2D GlobalAveragePooling2D GlobalMaxPooling2D",
    "Activation ReLU LeakyReLU PReLU ELU Softmax Identity Dropout SpatialDropout2D GaussianNoise",
    "Flatten Reshape Permute ZeroPadding2D Cropping2D Concatenate Stack GetItem Cast",
    "Add Subtract Multiply Divide TrueDivide Average Maximum Minimum",
    "Rescaling Normalization Resizing CenterCrop",
    "RandomFlip RandomRotation RandomZoom RandomTranslation RandomShear",
    "RandomBrightness RandomContrast",
    "Zeros Ones Constant RandomNormal RandomUniform TruncatedNormal VarianceScaling Orthogonal",
    "GlorotNormal GlorotUniform HeNormal HeUniform LecunNormal LecunUniform",
    "L1 L2 L1L2 MaxNorm MinMaxNorm NonNeg UnitNorm",
)
_PLAIN_CLASSES = frozenset(" ".join(_PLAIN_CLASSES_BY_JOB).split())


def require_plain_model(path: Path) -> str:
    """Gives the version of Keras that wrote it."""
    description, version = _description(path)
    for described in _objects(description):
        name, module = str(described["class_name"]), str(described.get("module") or "keras")
        registered = described.get("registered_name")
        ours = module.partition(".")[0] in ("keras", "tf_keras") and registered in (None, name)
        if name not in _PLAIN_CLASSES or not ours:
            raise BundleError(
                f"{path} holds {registered or name!r}, which is not one of Keras's plain image "
                "layers and could run code. Save the model without it; --pixels replaces a layer "
                "that only scales the pixels."
            )
    return version


def _description(path: Path) -> tuple[dict[str, Any], str]:
    try:
        with path.open("rb") as file:
            is_hdf5 = file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE
    except OSError as error:
        raise BundleError(f"{path}: {error.strerror}") from error
    # Keras chooses its reader by the name, and must read the same description as we do.
    if path.suffix not in ((".h5", ".hdf5") if is_hdf5 else (".keras",)):
        expected = "an HDF5 file, so name it .h5" if is_hdf5 else "not a .keras or .h5 model"
        raise BundleError(f"{path} is {expected}")
    try:
        text, version = _from_hdf5(path) if is_hdf5 else _from_archive(path)
        description = json.loads(text)
        # How it was trained is never loaded.
        description.pop("compile_config", None)
        description["class_name"]
    except (
        *(OSError, KeyError, ValueError, TypeError, AttributeError, RuntimeError, EOFError),
        *(zipfile.BadZipFile, zlib.error),
    ) as error:
        raise BundleError(
            f"{path} holds no readable model. Save it with model.save(), not save_weights()."
        ) from error
    return description, version.decode() if isinstance(version, bytes) else str(version)


def _from_archive(path: Path) -> tuple[Any, Any]:
    with (
        zipfile.ZipFile(path) as archive,
        archive.open("config.json") as description,
        archive.open("metadata.json") as metadata,
    ):
        version = json.loads(metadata.read(_MAX_DESCRIPTION_BYTES))["keras_version"]
        return description.read(_MAX_DESCRIPTION_BYTES), version


def _from_hdf5(path: Path) -> tuple[Any, Any]:
    import h5py

    with h5py.File(path) as file:
        return file.attrs["model_config"], file.attrs["keras_version"]


def _objects(description: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Everything in it that names a class, however deep."""
    waiting: list[Any] = [description]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            if "class_name" in node:
                yield node
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
