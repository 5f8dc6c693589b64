"""Text and files as users really have them."""

from dataclasses import replace

import pytest
import trustme
from crewai import Memory

from crews import FILED, chunks, crew, llm, memories, sources
from records import EAST, found, record
from warm_crewai import WarmConfig, WarmError, WarmKnowledgeStorage, WarmMemoryStorage, install

pytestmark = pytest.mark.usefixtures("contained")

BROKEN, MENDED = "Deploys \ud83d go out \ud83d\ude00", "Deploys \ufffd go out \U0001f600"


@pytest.fixture
def installed(tenant):
    def encoding(texts):
        """As any provider's client would."""
        return tenant.embedder([text.encode().decode() for text in texts])

    install(replace(tenant, embedder=encoding))
    return tenant


def test_half_a_surrogate_pair_in_a_source_is_stored_as_a_replacement_character(installed):
    storage = crew(knowledge_sources=sources(BROKEN, metadata={"name": BROKEN})).knowledge.storage
    (hit,) = storage.search([BROKEN], metadata_filter={"name": BROKEN})
    assert (hit["content"], hit["metadata"]) == (MENDED, {"name": MENDED})
    WarmKnowledgeStorage().save_with([BROKEN, MENDED], {BROKEN: [BROKEN]})
    assert chunks(installed) == [MENDED, MENDED]


def test_half_a_surrogate_pair_in_a_memory_is_stored_as_a_replacement_character(installed):
    memory = Memory(llm=llm())
    fields = {"scope": BROKEN, "categories": [BROKEN], "metadata": {BROKEN: BROKEN}, "source": BROKEN}
    memory.remember(BROKEN, importance=0.5, private=True, **fields)
    for depth in "deep", "shallow":
        (match,) = memory.recall(BROKEN, BROKEN, [BROKEN], depth=depth, source=BROKEN)
        assert (match.record.content, match.record.scope) == (MENDED, f"/{MENDED}")
    assert (match.record.categories, match.record.metadata) == ([MENDED], {MENDED: MENDED})
    memory.update(match.record.id, content=f"{BROKEN}!")
    assert memories(installed) == [f"{MENDED}!"]
    assert memory.forget(scope=BROKEN, metadata_filter={BROKEN: BROKEN}) == 1


def test_an_id_with_half_a_surrogate_pair_is_refused_and_names_no_other_record(storage):
    storage.save([record("\ufffd")])
    for call in storage.get_record, lambda each: storage.delete(record_ids=[each]):
        with pytest.raises(WarmError, match="surrogate"):
            call("\ud83d")
    assert found(storage) == ["\ufffd"]


@pytest.mark.both_stores
def test_texts_of_a_mebibyte_are_saved_found_and_listed(storage):
    texts = ["\x01" * 2**20, "é" * 2**19, *(str(i) * 2**20 for i in range(10))]
    storage.save([record(f"{i:02}", content=text) for i, text in enumerate(texts)])
    assert [hit.content for hit, _ in storage.search(EAST, limit=20)] == texts
    assert [each.content for each in storage.list_records()] == texts


def test_a_memory_of_105_kb_is_recalled(installed):
    (memory := Memory(llm=llm())).remember(text := "Deploys go out. " * 6700, **FILED)
    assert memory.recall("Deploys")[0].record.content == text


DAMAGED = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(lambda pem: "# Autorité de certification\n".encode() + pem, id="accented comment"),
        pytest.param(lambda pem: "# Autorité\n".encode("latin-1") + pem + b"\xff", id="Latin-1 comment"),
        pytest.param(lambda pem: b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"), id="from Windows"),
        pytest.param(lambda pem: pem.replace(b"\n", b" \n\n"), id="blank lines"),
        pytest.param(lambda pem: DAMAGED + trustme.CA().cert_pem.bytes() + pem, id="bundle"),
    ],
)
def test_a_ca_file_is_read_as_go_reads_it(server_2d, tmp_path, saved):
    for name, value in server_2d.secret(server_2d.with_own_key()).items():
        (tmp_path / name).write_text(value)
    (tmp_path / "WARM_CA_CERT").write_bytes(saved(server_2d.config.ca_cert.encode()))
    assert WarmMemoryStorage(WarmConfig.from_mount(tmp_path)).count() == 0


def test_the_systems_roots_are_trusted_only_without_a_ca_of_the_secret(start_server, tmp_path, monkeypatch):
    config = start_server(2).new_tenant()
    (tmp_path / "roots.pem").write_text(config.ca_cert)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
    assert WarmMemoryStorage(replace(config, ca_cert=None)).count() == 0
    with pytest.raises(WarmError, match="certificate verify failed"):
        WarmMemoryStorage(replace(config, ca_cert=trustme.CA().cert_pem.bytes().decode())).count()
