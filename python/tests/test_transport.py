"""What is sent again, for how long, and what is said when it fails."""

import asyncio
import itertools
import shutil
import threading
import time
import uuid
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from faulty_proxy import without_capability
from records import found, logged, record
from warm_crewai import WarmConfig, WarmError, WarmMemoryStorage

TEXT = "a confidential memory"
# A request that is dropped at its first try is sent again with no pause.
DROPS = ["drop request", "drop reply", "cut headers", "cut reply"]
BUSY = (503, {"Retry-After": "1"}, b'{"error": {"code": "server_busy", "message": "try again"}}')


@pytest.fixture
def pauses(monkeypatch):
    """Notes this thread's pauses, and moves the clock by them alone."""
    pauses, sleep, thread = [], time.sleep, threading.current_thread()
    monkeypatch.setattr(
        time, "sleep", lambda s: (pauses.append if threading.current_thread() is thread else sleep)(s)
    )
    monkeypatch.setattr(time, "monotonic", lambda: sum(pauses))
    return pauses


@pytest.fixture
def failure_of(caplog):
    """Saves, and returns the error, having checked that it was logged once and gives nothing away."""

    def failure_of(config, records=None):
        with pytest.raises(WarmError) as raised:
            WarmMemoryStorage(config).save(records or [record("a", content=TEXT), record("b", content=TEXT)])
        assert logged(caplog) == [("ERROR", str(raised.value))]
        assert TEXT not in caplog.text
        assert config.api_key.partition(".")[2] not in caplog.text
        return raised.value

    return failure_of


@pytest.mark.parametrize("fault", [*DROPS, 408, 429, 502, 503, 504, BUSY])
def test_a_passing_failure_is_retried_quietly(proxied, proxy, pauses, caplog, fault):
    proxy.watch(fault, fault, None, fault)
    proxied.save([record("a")])
    assert found(proxied) == ["a"]
    assert proxy.routes == ["documents/write"] * 3 + ["query"] * 2
    # libcurl too sends a request again, if a kept connection ends before any of the reply.
    waits = 0 if fault in DROPS[:2] else 1 if fault in [*DROPS, 408] else 3
    assert (len(pauses), logged(caplog)) == (waits, [])


@pytest.mark.parametrize(
    "save", [WarmMemoryStorage.save, lambda storage, records: asyncio.run(storage.asave(records))]
)
def test_a_save_whose_reply_is_lost_takes_effect_once(proxied, proxy, server_2d, save):
    other = WarmMemoryStorage(replace(proxied.config, url=server_2d.config.url))
    proxy.watch("drop reply", lambda: other.update(record("a", content="changed since")))
    save(proxied, [record("a")])
    first, second = proxy.sent("Idempotency-Key")
    assert first == second
    assert [(each.id, each.content) for each in other.list_records()] == [("a", "changed since")]


@pytest.mark.parametrize("delete", [WarmMemoryStorage.delete, lambda storage: asyncio.run(storage.adelete())])
def test_a_delete_whose_reply_is_lost_gives_its_count_and_spares_later_records(
    proxied, proxy, server_2d, delete
):
    other = WarmMemoryStorage(replace(proxied.config, url=server_2d.config.url))
    other.save([record("a"), record("b")])
    proxy.watch("drop reply", lambda: other.save([record("later")]))
    assert delete(proxied) == 2
    first, second = proxy.sent("Idempotency-Key")
    assert first == second
    assert found(other) == ["later"]


def test_every_write_has_its_own_idempotency_key(proxied, proxy):
    for _ in range(2):
        proxied.save([record("a")])
        proxied.update(record("a"))
        assert proxied.delete() == 1
    assert len(set(proxy.sent("Idempotency-Key")) - {None}) == 6


def test_a_touch_gives_up_on_a_silent_or_dead_server(proxied, proxy, caplog):
    hasty = WarmMemoryStorage(replace(proxied.config, timeout=0.2))
    hasty.save([record("a")])
    returned = threading.Event()
    proxy.watch(lambda: returned.wait(30) and "drop request", *["drop request"] * 9)
    hasty.touch_records(["a"])
    returned.set()
    hasty.touch_records(["a"])
    assert len(proxy.requests) <= 3
    assert logged(caplog) == []


def test_a_failed_touch_leaves_the_next_call_all_its_retries(proxied, proxy, pauses):
    proxy.watch(BUSY, BUSY)
    proxied.touch_records(["a"])
    time.sleep(2 * proxied.config.retry_for)
    assert proxied.count() == 0


@pytest.mark.parametrize("is_known", [True, False])
def test_a_touch_is_a_patch_on_an_older_server(server_2d, proxy, is_known):
    config = server_2d.new_tenant()
    direct = WarmMemoryStorage(config)
    direct.save([record("a")])
    before = direct.get_record("a").last_accessed
    proxy.watch(*([without_capability(server_2d, config, "touch")] if is_known else [None, 405]))
    WarmMemoryStorage(proxy.before(config)).touch_records(["a"])
    assert proxy.routes == ["info", *([] if is_known else ["documents/touch"]), "documents/patch"]
    assert direct.get_record("a").last_accessed != before


def test_a_reply_that_does_not_come_in_time_is_asked_for_again(proxied, proxy):
    retried = threading.Event()
    proxy.watch(lambda: retried.wait(30) and "drop request", retried.set)
    assert WarmMemoryStorage(replace(proxied.config, timeout=0.2)).count() == 0
    assert retried.is_set()


def test_a_save_waits_out_a_restart(start_server, monkeypatch):
    server = start_server(2)
    storage = WarmMemoryStorage(server.new_tenant())
    storage.save([record("before")])
    server.kill()
    with monkeypatch.context() as patch:
        # The server comes back during the client's first pause.
        patch.setattr(time, "sleep", lambda _: server.start())
        storage.save([record("during")])
    assert found(storage) == ["before", "during"]


def test_the_servers_rate_limit_is_waited_out(proxied, proxy, server_2d):
    server_2d.set_quota(proxied.config, requests_per_second=2)
    while 429 not in proxy.statuses:
        proxied.save([record(str(len(proxy.requests)))])
    assert proxy.statuses.count(200) == proxied.count()


def test_a_pause_is_as_long_as_the_server_asks(proxied, proxy, pauses):
    proxy.watch((429, {"Retry-After": "7"}, b""), (503, {"Retry-After": "soon"}, b""))
    assert proxied.count() == 0
    assert [int(pause) for pause in pauses] == [7, 0]


@pytest.mark.parametrize(("setting", "seconds"), [({}, 60), ({"retry_for": 5}, 5), ({"retry_for": 0}, 0)])
@pytest.mark.parametrize(("fault", "status"), [("drop request", None), (503, 503)])
def test_retries_back_off_and_end_at_the_deadline(
    proxied, proxy, pauses, failure_of, setting, seconds, fault, status
):
    proxy.faults = itertools.repeat(fault)
    assert failure_of(replace(proxied.config, **setting)).status == status
    assert sum(pauses) == pytest.approx(seconds)
    assert len(proxy.requests) == len(pauses) + 1 + 2 * (fault in DROPS)
    assert pauses[:4] == sorted(pauses[:4])
    assert all(pause <= 2 for pause in pauses)
    assert len(pauses) <= seconds + 5


def test_a_server_that_stays_unavailable_is_named_with_the_remedy(start_server, pauses, failure_of):
    (server := start_server(2)).kill()
    pauses.clear()
    error = failure_of(server.new_tenant())
    assert server.config.url in str(error)
    assert "CrewMemory is Ready" in str(error)
    assert sum(pauses) == pytest.approx(60)


def over_quota(server):
    server.set_quota(config := server.new_tenant(), records=1)
    return config


@pytest.mark.parametrize(
    ("configure", "status", "code", "remedy"),
    [
        (lambda s: replace(s.config, api_key="warm_x.not-the-key"), 401, "unauthorized", "tenant's Secret"),
        (lambda s: s.with_own_key(scopes=["read"]), 403, "forbidden", "write"),
        (lambda s: replace(s.with_own_key(), tenant_id="other"), 403, "tenant_forbidden", "same Secret"),
        (lambda s: replace(s.config, tenant_id="no spaces"), 400, "invalid_tenant", "(?i)tenant"),
        (over_quota, 429, "quota_exceeded", "quota raised"),
        (lambda s: replace(s.new_tenant(), input_dim=3), None, None, "input_dim is 3, but the server has 2"),
        (lambda s: replace(s.config, ca_cert=None), None, None, "certificate verify failed.*ca_cert"),
        (lambda s: replace(s.config, ca_cert=trustme.CA().cert_pem.bytes().decode()), None, None, "ca_cert"),
        (lambda s: replace(s.config, ca_cert="ca.crt"), None, None, "ca_cert is not the PEM text"),
        (lambda s: replace(s.config, url=f"http://{s.address}"), 400, None, "HTTPS.*check the url"),
    ],
)
def test_what_cannot_succeed_fails_at_once(server_2d, pauses, failure_of, configure, status, code, remedy):
    error = failure_of(configure(server_2d))
    assert (error.status, error.code, pauses) == (status, code, [])
    with pytest.raises(WarmError, match=remedy):
        raise error


def test_a_record_that_the_server_refuses_is_not_sent_again(proxied, proxy, failure_of):
    error = failure_of(proxied.config, [record("a", content=TEXT * 60_000)])
    assert (error.status, error.code) == (422, "invalid_request")
    assert proxy.routes.count("documents/write") == 1


def test_a_full_server_fails_a_save_at_once(start_server, pauses, failure_of):
    config = start_server(2, f"--memory-limit-bytes={48 << 20}").new_tenant()
    error = failure_of(config, [record(str(i), metadata={"k": f"{TEXT}{i}" * 2500}) for i in range(250)])
    assert (error.status, error.code, pauses) == (507, "memory_full", [])


@pytest.mark.parametrize(
    "reply",
    [
        (200, {}, b"<html>Welcome</html>"),
        (200, {}, b"null"),
        (200, {}, b'{"status": "ok"}'),
        (302, {"Location": "/login"}, b""),
        (404, {}, b'{"error": "no such page"}'),
    ],
)
def test_a_reply_from_something_else_fails_at_once(proxied, proxy, pauses, caplog, reply):
    proxy.watch(reply)
    with pytest.raises(WarmError, match="check the url") as raised:
        proxied.count()
    assert (logged(caplog), pauses) == ([("ERROR", str(raised.value))], [])


def test_https_to_a_port_without_tls_fails_at_once(proxied, pauses, failure_of):
    error = failure_of(replace(proxied.config, url=proxied.config.url.replace("http", "https"), timeout=1))
    assert "take the url and ca_cert from the tenant's Secret" in str(error)
    assert pauses == []


@pytest.fixture
def mount(tmp_path):
    """Mounts a Secret, or changes it, by swapping a link as the kubelet does."""

    def mount(secret):
        (version := tmp_path / f"..{uuid.uuid4().hex}").mkdir()
        for name, value in secret.items():
            (version / name).write_text(value)
            if not (tmp_path / name).is_symlink():
                (tmp_path / name).symlink_to(f"..data/{name}")
        (tmp_path / "..data_tmp").symlink_to(version.name)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")
        return WarmConfig.from_mount(tmp_path)

    return mount


def test_a_mounted_key_is_read_again_after_each_401(server_2d, proxy, mount, caplog):
    config = proxy.before(server_2d.with_own_key())
    storage = WarmMemoryStorage(replace(mount(server_2d.secret(config)), collection="c", retry_for=0))
    storage.save([record("0")])
    for i in "12":
        old, config = config, server_2d.with_own_key(config)
        mount(server_2d.secret(config))
        server_2d.revoke(old)
        proxy.watch()
        storage.save([record(i)])
        assert proxy.sent("Authorization") == [f"Bearer {each.api_key}" for each in [old, config]]
    assert found(storage) == found(WarmMemoryStorage(storage.config)) == ["0", "1", "2"]
    assert logged(caplog) == []


def test_a_refused_key_that_is_still_mounted_is_tried_once(server_2d, proxy, mount, failure_of):
    config = mount(server_2d.secret(proxy.before(server_2d.with_own_key())))
    server_2d.revoke(config)
    assert failure_of(config).code == "unauthorized"
    assert proxy.statuses == [401]


def test_a_refused_key_is_reported_as_such_when_its_mount_has_gone(server_2d, mount, tmp_path, failure_of):
    config = mount(server_2d.secret(server_2d.with_own_key()))
    server_2d.revoke(config)
    shutil.rmtree(tmp_path)
    assert failure_of(config).code == "unauthorized"


def test_a_key_put_in_place_of_a_mounted_one_does_not_fall_back_to_it(server_2d, mount, failure_of):
    config = mount(server_2d.secret(server_2d.with_own_key()))
    assert failure_of(replace(config, api_key="warm_x.not-the-key")).code == "unauthorized"


def test_a_key_that_is_read_again_keeps_the_tenant_that_another_call_has_learned(server_2d, proxy, mount):
    def mounted(config):
        return mount({k: v for k, v in server_2d.secret(config).items() if k != "WARM_TENANT_ID"})

    def meanwhile():
        assert storage.input_dim == 2
        mounted(theirs)
        server_2d.revoke(ours)

    ours, theirs = proxy.before(server_2d.with_own_key()), proxy.before(server_2d.with_own_key())
    storage = WarmMemoryStorage(mounted(ours))
    proxy.watch(meanwhile)
    with pytest.raises(WarmError) as raised:
        storage.count()
    assert raised.value.code == "tenant_forbidden"


@pytest.mark.parametrize("left_out", [None, "WARM_TENANT_ID"])
def test_a_mount_that_now_holds_another_tenant_is_not_followed(server_2d, mount, left_out):
    ours, theirs = server_2d.with_own_key(), server_2d.with_own_key()
    first, second = (
        {k: v for k, v in server_2d.secret(each).items() if k != left_out} for each in [ours, theirs]
    )
    storage = WarmMemoryStorage(mount(first))
    storage.save([record("before")])
    mount(second)
    server_2d.revoke(ours)
    with pytest.raises(WarmError) as raised:
        storage.save([record("after")])
    assert raised.value.status in (401, 403)
    assert WarmMemoryStorage(theirs).count() == 0


def test_a_key_mounted_for_another_server_is_not_sent_to_this_one(
    server_2d, server, proxy, mount, failure_of
):
    config = mount(server_2d.secret(proxy.before(server_2d.with_own_key())))
    mount(server.secret(server.with_own_key(replace(server.config, tenant_id=config.tenant_id))))
    server_2d.revoke(config)
    assert failure_of(config).code == "unauthorized"
    assert proxy.sent("Authorization") == [f"Bearer {config.api_key}"]


def test_a_proxy_that_refuses_is_named_and_not_retried(start_server, monkeypatch, pauses, failure_of):
    class Refusing(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(403)

    config = start_server(2).config
    with HTTPServer(("127.0.0.1", 0), Refusing) as gateway:
        threading.Thread(target=gateway.handle_request, daemon=True).start()
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{gateway.server_port}")
        monkeypatch.setenv("no_proxy", "")
        assert "add the server's host to NO_PROXY" in str(failure_of(config))
    assert pauses == []


def test_a_proxy_variable_that_cannot_be_used_is_named(start_server, monkeypatch, failure_of):
    config = start_server(2).config
    monkeypatch.setenv("all_proxy", "gopher://127.0.0.1:1")
    assert "cannot use the proxy variables" in str(failure_of(config))


def test_an_intermediate_ca_is_enough_to_trust_the_server(start_server):
    server, intermediate = start_server(2), trustme.CA().create_child_ca()
    server.kill()
    served = intermediate.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    served.write_to_path(server.directory / "tls.pem")
    server.start()
    config = replace(server.config, tenant_id="a", ca_cert=intermediate.cert_pem.bytes().decode())
    assert WarmMemoryStorage(config).count() == 0
