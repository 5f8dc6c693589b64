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


def test_reads_variables_and_hides_the_key(variables):
    assert WarmConfig.from_env() == EXPECTED
    assert "the-key" not in repr(EXPECTED)


@pytest.mark.parametrize("form", ["{}", "{}\n", "\ufeff{}\r\n"])
def test_reads_a_mount_in_place_of_variables(monkeypatch, tmp_path, form):
    for name, value in SECRET.items():
        (tmp_path / name).write_bytes(form.format(value).encode())
    monkeypatch.setenv("WARM_BINDING_DIR", str(tmp_path))
    monkeypatch.setenv("WARM_TENANT_ID", "another")
    assert WarmConfig.from_env() == EXPECTED


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("WARM_URL", "", "WARM_URL is not set"),
        ("WARM_URL", "research-warm:8443", "must begin with http"),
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
