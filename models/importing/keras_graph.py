"""Keras classifiers as a bundle's view graph, run by TensorFlow and converted to ONNX."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
import tf_keras
from numpy.typing import NDArray

from models.evidence import UNSEEN_LOGIT
from models.importing.conventions import Classes, Pixels
from models.importing.vetting import require_plain_model
from models.runtime.bundle import BundleError

_PAPER_TILE_PX = 450
_GREY_WEIGHTS = [[0.299], [0.587], [0.114]]
_IMAGENET_BGR_MEAN = [103.939, 116.779, 123.68]
# Added to chances before their logarithm. The complement of a sigmoid near 1 is mostly rounding.
_LEAST_CHANCE = {"softmax": 1e-12, "linear": 1e-12, "sigmoid": 1e-5}


class KerasGraph:
    """One classifier for each light. Takes and gives what a tile classifier's view graph does."""

    def __init__(self, paths: Sequence[Path], classes: Classes, pixels: Pixels | None) -> None:
        self._classifiers = [_Classifier(path, classes, pixels) for path in paths]
        sizes = {classifier.window_px for classifier in self._classifiers}
        if len(sizes) > 1:
            raise BundleError("The models take tiles of different sizes.")
        (self.window_px,) = sizes
        self._inputs = [
            tf.TensorSpec((1, len(paths), *self.window_px, 3), tf.uint8, "images"),
            tf.TensorSpec((1, *self.window_px), tf.bool, "valid"),
        ]
        self._function = tf.function(self._run, self._inputs, autograph=False)

    def __call__(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[np.float32]]:
        return [self._function(*inputs).numpy()]

    def to_onnx(self) -> bytes:
        try:
            graph, _ = tf2onnx.convert.from_function(self._function, self._inputs, opset=18)
        except Exception as error:  # The converter has no error class of its own.
            raise BundleError(f"The model cannot be converted to ONNX: {error}") from error
        return bytes(graph.SerializeToString())

    def _run(self, images: Any, valid: Any) -> Any:
        valid, images = tf.cast(valid, tf.float32), tf.cast(images, tf.float32)
        scores = [
            classifier.scores(images[:, light] * valid[..., None])
            for light, classifier in enumerate(self._classifiers)
        ]
        raised = tf.concat([[[1.0]], *(each - UNSEEN_LOGIT for each in scores)], axis=1)
        return raised[:, :, None, None] * valid[:, None]


class _Classifier:
    def __init__(self, path: Path, classes: Classes, pixels: Pixels | None) -> None:
        self._model = model = _load(path)
        self._classes = classes
        shape = tuple(model.inputs[0].shape)
        if len(model.inputs) != 1 or len(shape) != 4 or shape[3] not in (1, 3):
            raise BundleError(f"{path} takes {shape}, not one grey or RGB image, channels last.")
        self.window_px = (shape[1] or _PAPER_TILE_PX, shape[2] or _PAPER_TILE_PX)
        self._grey = shape[3] == 1

        count, outputs = 1 + len(classes.kinds), [tuple(each.shape)[1:] for each in model.outputs]
        self._single = outputs == [(1,)] and count == 2
        if not self._single and outputs != [(count,)]:
            raise BundleError(f"{path} gives {outputs}, but --classes names {count} classes.")
        self._ending = _last_activation(model)
        if self._ending not in ("sigmoid" if self._single else "softmax", "linear"):
            raise BundleError(
                f"{path} ends in {self._ending}; a classifier ends in a softmax, in one sigmoid "
                "or in a dense layer's logits."
            )

        layers = {type(layer).__name__ for layer in _layers(model)}
        if pixels is None and not layers & {"Rescaling", "Normalization"}:
            raise BundleError(
                f"{path} does not say how its pixels were scaled in training. Give --pixels "
                "raw (0 to 255), unit (0 to 1), resnet or inception (their preprocess_input)."
            )
        if pixels is Pixels.RESNET and self._grey:
            raise BundleError(f"{path} takes grey images, but --pixels resnet is for colour.")
        self._pixels = pixels or Pixels.RAW

    def scores(self, rgb: Any) -> Any:
        """The defect's logit, then the logarithm of each kind's chance."""
        chances = tf.cast(self._model(self._scaled(rgb), training=False), tf.float32)
        if self._ending == "linear":
            chances = tf.nn.softmax(tf.pad(chances, [[0, 0], [int(self._single), 0]]))
        elif self._single:
            chances = tf.concat([tf.abs(1 - chances), tf.abs(chances)], axis=1)
        chances += _LEAST_CHANCE[self._ending]
        good = self._classes.good
        kinds = tf.gather(chances, [n for n in range(chances.shape[1]) if n != good], axis=1)
        odds = tf.reduce_sum(kinds, axis=1, keepdims=True) / chances[:, good : good + 1]
        return tf.math.log(tf.concat([odds, kinds], axis=1))

    def _scaled(self, rgb: Any) -> Any:
        levels = tf.round(tf.tensordot(rgb, _GREY_WEIGHTS, 1)) if self._grey else rgb
        match self._pixels:
            case Pixels.RAW:
                return levels
            case Pixels.UNIT:
                return levels / 255
            case Pixels.RESNET:
                return tf.gather(levels, [2, 1, 0], axis=3) - _IMAGENET_BGR_MEAN
            case Pixels.INCEPTION:
                return levels / 127.5 - 1


def _load(path: Path) -> Any:
    # Keras 3 cannot read the nested models of Keras 2, which is how transfer learning is written.
    reader = tf_keras if require_plain_model(path).startswith("2.") else keras
    try:
        model = reader.saving.load_model(str(path.absolute()), compile=False, safe_mode=True)
        model.inputs[0]
    except Exception as error:  # A damaged file raises whatever the layer that meets it does.
        raise BundleError(f"Keras cannot load {path}: {str(error)[:400]}") from error
    return model


def _layers(model: Any) -> list[Any]:
    return [
        inner
        for layer in model.layers
        for inner in (_layers(layer) if hasattr(layer, "layers") else [layer])
    ]


def _last_activation(model: Any) -> str:
    last = model.operations[-1] if hasattr(model, "operations") else model.layers[-1]
    if hasattr(last, "layers"):
        return _last_activation(last)
    layer = type(last).__name__
    activation = last.activation.__name__ if hasattr(last, "activation") else layer.casefold()
    # A linear Activation layer hides what came before it.
    return f"a linear {layer} layer" if activation == "linear" and layer != "Dense" else activation
