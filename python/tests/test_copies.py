"""Copies keep their tenant, and pickles carry no key."""

import copy
import pickle
from dataclasses import replace

import pytest

import warm_crewai
from records import EAST, found, record
from warm_crewai import WarmError, WarmMemoryStorage

MASK_KEY = "the-mask-key"


@pytest.fixture
def config(server_2d):
    return replace(server_2d.with_own_key(), collection="c", zero_trust_key=MASK_KEY)


@pytest.fixture
def storage(config):
    storage = WarmMemoryStorage(config)
    storage.save([record("a")])
    return storage


def set_variables(monkeypatch, secret):
    for name, value in secret.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_its_tenant_and_keys_wherever_it_is_made(storage, server_2d, duplicate):
    with warm_crewai.use(server_2d.with_own_key()):
        copied = duplicate(storage)
        storage.close()
        copied.save([record("b")])
    assert copied.config == duplicate(storage.config) == storage.config
    assert found(copied) == found(storage) == ["a", "b"]


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_no_pickle_holds_a_key(storage, config, protocol):
    with warm_crewai.use(config):
        loaded = pickle.loads(pickle.dumps(storage))
        assert found(loaded) == ["a"]
    for each in [config, storage, loaded, storage.search]:
        pickled = pickle.dumps(each, protocol)
        assert config.api_key.encode() not in pickled
        assert MASK_KEY.encode() not in pickled
    assert found(storage) == ["a"]


def test_a_pickle_takes_its_keys_from_the_block_that_loads_it(storage, config):
    with warm_crewai.use(config):
        loaded = pickle.loads(pickle.dumps(storage))
    assert found(loaded) == ["a"]


def test_a_copy_of_a_loaded_pickle_keeps_the_keys_that_it_took(storage, config):
    with warm_crewai.use(config):
        loaded = pickle.loads(pickle.dumps(storage))
    assert found(copy.deepcopy(loaded)) == ["a"]


@pytest.mark.parametrize("load", [lambda s: s, lambda s: WarmMemoryStorage(s.config)])
def test_a_pickle_raises_until_its_tenant_is_installed(storage, config, server_2d, load):
    loaded = load(pickle.loads(pickle.dumps(storage)))
    with pytest.raises(WarmError, match=f"holds no api_key or zero_trust_key.*{config.tenant_id}"):
        loaded.count()
    warm_crewai.install(replace(server_2d.with_own_key(config), collection=None, url=f"{config.url}/"))
    assert found(loaded) == ["a"]


def test_a_pickle_takes_its_key_from_the_environment(server_2d, monkeypatch):
    storage = WarmMemoryStorage(server_2d.with_own_key())
    storage.save([record("a")])
    set_variables(monkeypatch, server_2d.secret(storage.config))
    assert found(pickle.loads(pickle.dumps(storage))) == ["a"]


@pytest.mark.parametrize(
    "elsewhere",
    [
        pytest.param(
            lambda c, server_2d, _: replace(server_2d.new_tenant(), zero_trust_key=MASK_KEY), id="tenant"
        ),
        pytest.param(
            lambda c, _, server: replace(server.config, tenant_id=c.tenant_id, zero_trust_key=MASK_KEY),
            id="url",
        ),
        pytest.param(lambda c, *_: replace(c, zero_trust_key=None, collection="plain"), id="no mask key"),
    ],
)
def test_a_pickle_takes_no_keys_that_are_for_somewhere_else(storage, config, server_2d, server, elsewhere):
    with (
        warm_crewai.use(elsewhere(config, server_2d, server)),
        pytest.raises(WarmError, match="a pickle holds no"),
    ):
        pickle.loads(pickle.dumps(storage)).save([record("b")])
    assert found(storage) == ["a"]


def test_a_pickle_stays_in_the_tenant_that_only_its_key_named(server_2d, monkeypatch):
    ours, theirs = server_2d.with_own_key(), server_2d.with_own_key()
    pickled = pickle.dumps(WarmMemoryStorage(replace(ours, tenant_id=None)))
    set_variables(monkeypatch, server_2d.secret(theirs) | {"WARM_TENANT_ID": ""})
    with pytest.raises(WarmError) as raised:
        pickle.loads(pickled).save([record("stray")])
    assert raised.value.code == "tenant_forbidden"
    with warm_crewai.use(ours):
        pickle.loads(pickled).save([record("a")])
    assert [found(WarmMemoryStorage(each)) for each in [ours, theirs]] == [["a"], []]


def test_a_pickled_config_with_no_tenant_takes_no_key(config):
    loaded = pickle.loads(pickle.dumps(replace(config, tenant_id=None)))
    with warm_crewai.use(config), pytest.raises(WarmError, match="no tenant_id"):
        WarmMemoryStorage(loaded).count()


@pytest.mark.parametrize(("changes", "vector"), [({"api_key": "wrong"}, EAST), ({}, [1.0] * 3)])
def test_an_error_survives_a_pickle(config, changes, vector):
    with pytest.raises(WarmError) as raised:
        WarmMemoryStorage(replace(config, **changes)).search(vector)
    error, loaded = raised.value, pickle.loads(pickle.dumps(raised.value))
    assert (type(loaded), str(loaded), vars(loaded)) == (type(error), str(error), vars(error))
