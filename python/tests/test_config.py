from dataclasses import replace

import pytest

from warm_crewai import WarmConfig, WarmError

SECRET = {
    "WARM_URL": "https://research-warm.default.svc:8443",
    "WARM_TENANT_ID": "acme",
    "WARM_API_KEY": "the-key",
    "WARM_INPUT_DIM": "3072",
    "WARM_MAX_FETCH": "250",
    "WARM_CA_CERT": "line one\nline two",
    "WARM_EMBEDDER_PROVIDER": "openai",
    "WARM_EMBEDDER_MODEL": "text-embedding-3-large",
}
EXPECTED = WarmConfig(
    url="https://research-warm.default.svc:8443",
    tenant_id="acme",
    api_key="the-key",
    input_dim=3072,
    max_fetch=250,
    ca_cert="line one\nline two",
    embedder_provider="openai",
    embedder_model="text-embedding-3-large",
)


@pytest.fixture
def variables(monkeypatch):
    for name, value in SECRET.items():
        monkeypatch.setenv(name, value)
    return monkeypatch


def test_reads_variables(variables):
    assert WarmConfig.from_env() == EXPECTED


def test_only_the_url_and_the_key_are_required(variables):
    for name in SECRET.keys() - {"WARM_URL", "WARM_API_KEY"}:
        variables.setenv(name, "")
    config = WarmConfig.from_env()
    assert config == WarmConfig(url=EXPECTED.url, api_key="the-key")
    assert (config.max_fetch, config.timeout, config.retry_for, config.score) == (100, 30, 60, "crewai")


def test_its_repr_shows_no_key():
    embedder = {"provider": "openai", "config": {"api_key": "the-key"}}
    assert "the-key" not in repr(replace(EXPECTED, zero_trust_key="the-key", embedder=embedder))


@pytest.mark.parametrize("form", ["{}", "{}\n", "\ufeff{}\r\n"])
def test_reads_a_mount_in_place_of_variables(monkeypatch, tmp_path, form):
    for name, value in SECRET.items():
        (tmp_path / name).write_bytes(form.format(value).encode())
    monkeypatch.setenv("WARM_BINDING_DIR", str(tmp_path))
    monkeypatch.setenv("WARM_TENANT_ID", "another")
    assert WarmConfig.from_env() == WarmConfig.from_mount(tmp_path) == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"), [(b"\n", "WARM_API_KEY is missing or empty"), (b"\xff", "WARM_API_KEY as UTF-8")]
)
def test_a_bad_mounted_key_is_not_made_up_for_by_a_variable(variables, tmp_path, content, cause):
    (tmp_path / "WARM_URL").write_text(EXPECTED.url)
    (tmp_path / "WARM_API_KEY").write_bytes(content)
    variables.setenv("WARM_BINDING_DIR", str(tmp_path))
    with pytest.raises(WarmError, match=cause):
        WarmConfig.from_env()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("WARM_URL", "", "WARM_URL is not set"),
        ("WARM_URL", "research-warm:8443", "must begin with http"),
        ("WARM_URL", "https://warm:port", "url is not valid"),
        ("WARM_URL", "https://user:the-key@warm", "must not hold a user or password"),
        ("WARM_URL", "https://warm?key=the-key", "must not hold a [?] or a #"),
        ("WARM_API_KEY", " ", "WARM_API_KEY is not set"),
        ("WARM_TENANT_ID", "é", "tenant_id must be printable"),
        ("WARM_MAX_FETCH", "0", "WARM_MAX_FETCH must be a whole number above 0"),
        ("WARM_INPUT_DIM", "large", "WARM_INPUT_DIM must be a whole number"),
        ("WARM_API_KEY", "the-key\nmore", "api_key must be printable"),
        ("WARM_BINDING_DIR", "/nowhere", "/nowhere/WARM_URL is missing"),
    ],
)
def test_names_a_bad_setting(variables, name, value, cause):
    variables.setenv(name, value)
    with pytest.raises(WarmError, match=cause) as raised:
        WarmConfig.from_env()
    assert "the-key" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("api_key", "the-key\n"),
        ("collection", ""),
        ("collection", "a/b"),
        ("max_fetch", 0),
        ("timeout", 0),
        ("retry_for", -1),
        ("retry_for", float("nan")),
        ("score", "cosine"),
        ("ranking", "cosine"),
    ],
)
def test_names_a_bad_field(name, value):
    with pytest.raises(WarmError, match=name):
        WarmConfig(**{name: value})


def test_the_mask_key_is_read_from_its_variable(variables):
    variables.setenv("WARM_ZERO_TRUST_KEY", "pass")
    assert WarmConfig.from_env().zero_trust_key == "pass"
