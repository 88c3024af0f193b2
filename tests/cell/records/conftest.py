import pytest

from tests.support.stored_parts import Clock, make_bundle, make_recipe, open_store


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def bundle(tmp_path):
    return make_bundle(tmp_path / "bundle")


@pytest.fixture
def store(tmp_path, clock):
    with open_store(tmp_path / "data", clock) as store:
        yield store


@pytest.fixture
def setup(store, bundle):
    return store.keep(make_recipe(), None, bundle)
