"""`cell import-keras` against TensorFlow itself. Needs the `keras` extra."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.special import expit, softmax

from cell.configuration.documents import load_document
from cell.configuration.recipe import Recipe
from cell.inspection.compatibility import mismatches
from models.runtime.bundle import Bundle
from models.runtime.detector import Detector
from models.sample import Sample, View
from tests.support.examples import CALIBRATION
from tests.support.paths import CONFIG
from tests.support.program import invoke

# TensorFlow, Keras and the converter warn about each other.
pytestmark = [pytest.mark.acceptance, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def keras():
    module = pytest.importorskip("keras", reason="needs the keras extra")
    module.utils.set_random_seed(0)
    return module


def pictures(count, shape):
    random = np.random.default_rng(0)
    coarse = random.integers(0, 160, (count, 3, 4, 3)).astype(np.uint8)
    smooth = np.stack([cv2.resize(each, shape[::-1]) for each in coarse])
    return smooth + random.integers(0, 60, smooth.shape, np.uint8)


def inspected(images, folder):
    """The defect's probability, from `cell inspect`."""
    files = [folder / f"{number}.png" for number in range(len(images))]
    for image, file in zip(images, files, strict=True):
        Image.fromarray(image).save(file)
    result = invoke("inspect", *files, "--models", folder / "bundle", "--json")
    return expit([json.loads(line)["score"] for line in result.stdout.splitlines()])


def undecided_on(model, inputs, keras):
    """Rescales the last layer, since equal saturated scores would prove nothing."""
    last = model.layers[-1]
    features = keras.Model(model.inputs, last.input).predict(inputs, batch_size=2, verbose=0)
    kernel = last.get_weights()[0]
    kernel = kernel / (features @ kernel).std(axis=0)
    last.set_weights([kernel, -(features @ kernel).mean(axis=0)])


def small(keras, *ending, channels=3):
    layers = keras.layers
    body = [layers.Conv2D(4, 3, activation="relu"), layers.MaxPooling2D(), layers.Flatten()]
    return keras.Sequential([keras.Input((32, 40, channels)), *body, *ending])


def the_papers_model(keras, name):
    layers, shape = keras.layers, (450, 450, 3)
    if name == "cnn":
        body = []
        for _ in range(3):
            body += [layers.Conv2D(32, 3, activation="relu"), layers.MaxPooling2D()]
        body += [layers.Flatten(), layers.Dense(128, "relu")]
    else:
        base = getattr(keras.applications, name)(weights=None, include_top=False, input_shape=shape)
        body = [base, layers.GlobalAveragePooling2D(), layers.Dense(1024, "relu")]
    return keras.Sequential([keras.Input(shape), *body, layers.Dense(2, "softmax")])


@pytest.mark.parametrize(
    ("name", "suffix", "pixels"),
    [("cnn", "h5", "unit"), ("ResNet50", "keras", "resnet"), ("InceptionV3", "h5", "inception")],
)
def test_the_papers_classifiers_score_a_frames_four_tiles_as_tensorflow_does(
    keras, name, suffix, pixels, tmp_path
):
    scale = {
        "unit": lambda levels: levels / 255,
        "resnet": keras.applications.resnet50.preprocess_input,
        "inception": keras.applications.inception_v3.preprocess_input,
    }[pixels]
    frames = pictures(2, (608, 808))
    corners = [(top, left) for top in (0, 158) for left in (0, 358)]
    tiles = [frame[y : y + 450, x : x + 450] for frame in frames for y, x in corners]
    inputs = scale(np.array(tiles, np.float32))
    model = the_papers_model(keras, name)
    undecided_on(model, inputs, keras)
    model.compile("adam", "categorical_crossentropy")
    model.save(file := tmp_path / f"model.{suffix}")
    options = ["--out", tmp_path / "bundle", "--classes", "NOK,OK", "--pixels", pixels]
    result = invoke("import-keras", file, *options)
    assert result.exit_code == 0, result.output
    expected = model.predict(inputs, batch_size=2, verbose=0)[:, 0]
    assert np.ptp(expected) > 0.3
    expected = [*expected.reshape(2, 4).max(axis=1), *expected[:3]]
    np.testing.assert_allclose(inspected([*frames, *tiles[:3]], tmp_path), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("units", "activation", "classes", "channels", "defect_chance"),
    [
        (1, "sigmoid", "ok,nok", 3, lambda outputs: outputs[:, 0]),
        (1, "sigmoid", "nok,ok", 1, lambda outputs: 1 - outputs[:, 0]),
        (1, None, "nok,ok", 3, lambda outputs: expit(-outputs[:, 0])),
        (3, None, "dent,ok,scratch", 3, lambda outputs: 1 - softmax(outputs, axis=1)[:, 1]),
    ],
)
def test_other_endings_and_grey_inputs(
    keras, units, activation, classes, channels, defect_chance, tmp_path
):
    ending = keras.layers.Rescaling(1 / 255), keras.layers.Dense(units, activation)
    model = small(keras, *ending, channels=channels)
    images = pictures(6, (32, 40))
    grey = np.array([Image.fromarray(image).convert("L") for image in images])[..., None]
    inputs = (images if channels == 3 else grey).astype(np.float32)
    undecided_on(model, inputs, keras)
    model.save(file := tmp_path / "model.keras")
    result = invoke("import-keras", file, "--out", tmp_path / "bundle", "--classes", classes)
    assert result.exit_code == 0, result.output
    expected = defect_chance(model.predict(inputs, verbose=0))
    np.testing.assert_allclose(inspected(images, tmp_path), expected, atol=1e-3)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_transfer_learning_as_keras_2_saved_it(suffix, tmp_path):
    keras = pytest.importorskip("tf_keras", reason="needs the keras extra")
    keras.utils.set_random_seed(0)
    layers = keras.layers
    image = keras.Input((32, 40, 3))
    base = keras.Model(image, layers.BatchNormalization()(layers.Conv2D(4, 3)(image)))
    model = keras.Sequential([base, layers.GlobalAveragePooling2D(), layers.Dense(2, "softmax")])
    images = pictures(6, (32, 40))
    undecided_on(model, images / 255, keras)
    model.save(file := str(tmp_path / f"model.{suffix}"))
    options = ["--out", tmp_path / "bundle", "--classes", "ok,nok", "--pixels", "unit"]
    result = invoke("import-keras", file, *options)
    assert result.exit_code == 0, result.output
    expected = model.predict(images / 255, verbose=0)[:, 1]
    np.testing.assert_allclose(inspected(images, tmp_path), expected, atol=1e-3)


def test_a_model_for_each_light_serves_a_recipe(keras, tmp_path):
    models = [small(keras, keras.layers.Dense(2, "softmax")) for _ in range(2)]
    files = [tmp_path / "white.keras", tmp_path / "fringes.h5"]
    for model, file in zip(models, files, strict=True):
        model.save(file)
    recipe = CONFIG / "recipes/painted-panel.yaml"
    options = ["--classes", "ok,nok", "--pixels", "unit", "--recipe", recipe]
    assert invoke("import-keras", *files, "--out", tmp_path / "bundle", *options).exit_code == 0
    bundle = Bundle.open(tmp_path / "bundle")
    assert mismatches(load_document(recipe, Recipe), CALIBRATION, bundle.manifest) == []
    images = pictures(2, (32, 40))
    view = View({"white": images[0], "fringes": images[1]}, np.ones((32, 40), bool), np.eye(3))
    maps = Detector(bundle).score(Sample([view], (32, 40), 0.25)).maps
    for scores, model, image in zip(maps, models, images, strict=True):
        expected = model.predict(image[None] / 255, verbose=0)[0, 1]
        np.testing.assert_allclose(expit(scores.logits), expected, atol=1e-3)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_lambda_layer_is_refused_and_never_runs(keras, suffix, tmp_path):
    witness = tmp_path / "ran"
    noting = keras.layers.Lambda(
        lambda x, path: (open(path, "w").close(), x)[1],  # noqa: PTH123
        arguments={"path": str(witness)},
    )
    small(keras, noting, keras.layers.Dense(2, "softmax")).save(file := tmp_path / f"m.{suffix}")
    witness.unlink()
    options = ["--out", tmp_path / "bundle", "--classes", "ok,nok", "--pixels", "raw"]
    result = invoke("import-keras", file, *options)
    assert result.exit_code == 2
    assert "'Lambda'" in result.stderr
    assert not witness.exists()


@pytest.mark.parametrize(
    ("units", "activation", "options", "complaint"),
    [
        (2, "softmax", [], "Give --pixels"),
        (3, "softmax", ["--pixels", "raw"], "names 2 classes"),
        (2, "sigmoid", ["--pixels", "raw"], "ends in sigmoid"),
        (1, "softmax", ["--pixels", "raw"], "ends in softmax"),
    ],
)
def test_nothing_is_guessed(keras, units, activation, options, complaint, tmp_path):
    small(keras, keras.layers.Dense(units, activation)).save(file := tmp_path / "model.keras")
    result = invoke("import-keras", file, "--out", tmp_path / "b", "--classes", "ok,nok", *options)
    assert result.exit_code == 2
    assert complaint in result.stderr


def test_a_file_of_weights_alone_is_named(keras, tmp_path):
    small(keras, keras.layers.Dense(2)).save_weights(file := tmp_path / "model.weights.h5")
    result = invoke("import-keras", file, "--out", tmp_path / "b", "--classes", "ok,nok")
    assert result.exit_code == 2
    assert "not save_weights" in result.stderr
