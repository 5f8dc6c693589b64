"""The example service, and a service that loses its tenant, behind a real uvicorn."""

import hashlib
import json
import re
import runpy
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
import uvicorn
from fastapi import Depends, FastAPI

import crews
import offline
from warm_crewai import WarmError, install, use

SERVICE = Path(__file__).parents[2] / "examples/support-service/service.py"
ROUTES = "/ask", "/ask-async"
CUSTOMERS = [f"customer{number:02}" for number in range(12)]

pytestmark = pytest.mark.usefixtures("contained")
both_handlers = pytest.mark.parametrize("route", ROUTES)


@contextmanager
def serving(app):
    # The socket listens already, so a request that comes early waits for uvicorn.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_keep_alive=600))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with httpx.Client(base_url=url, timeout=300, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


class Service:
    def __init__(self, client, tenants, secrets, llm_class):
        self.client, self.tenants, self.secrets, self.llm_class = client, tenants, secrets, llm_class

    def ask(self, route, customer, text):
        return self.client.post(route, json={"text": text}, headers=bearer(token_of(customer)))


def token_of(customer):
    return f"token-of-{customer}"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def fact_of(customer):
    return f"My plan has the code secret-{customer}."


@pytest.fixture
def service(server, tmp_path, monkeypatch):
    tenants = {customer: server.with_own_key() for customer in CUSTOMERS}
    for customer, config in tenants.items():
        (tmp_path / customer).mkdir()
        for name, value in server.secret(config).items():
            (tmp_path / customer / name).write_text(value)
    tokens = {hashlib.sha256(token_of(each).encode()).hexdigest(): each for each in CUSTOMERS}
    (tmp_path / "tokens.json").write_text(json.dumps(tokens))
    monkeypatch.setenv("SUPPORT_SECRETS", str(tmp_path))
    monkeypatch.setenv("SUPPORT_TOKENS", str(tmp_path / "tokens.json"))
    module = runpy.run_path(str(SERVICE))
    with serving(module["app"]) as client:
        yield Service(client, tenants, tmp_path, module["EchoLLM"])


def before_prompt(service, monkeypatch, beginning, action):
    """Act in the middle of a run, when the LLM gets a prompt that has this beginning."""
    call = service.llm_class.call

    def acting(self, messages, *args, **kwargs):
        if messages[0]["content"].startswith(beginning):
            action()
        return call(self, messages, *args, **kwargs)

    monkeypatch.setattr(service.llm_class, "call", acting)


def test_concurrent_customers_recall_and_store_only_their_own(service):
    def converse(number, customer):
        taught = service.ask(ROUTES[number % 2], customer, offline.FACT_MARK + fact_of(customer))
        return [taught, *(service.ask(route, customer, "Which code has my plan?") for route in ROUTES)]

    with ThreadPoolExecutor(len(CUSTOMERS)) as pool:
        conversations = list(pool.map(converse, range(len(CUSTOMERS)), CUSTOMERS))

    for customer, replies in zip(CUSTOMERS, conversations, strict=True):
        knowledge = f"The plan of {customer} includes refunds."
        for reply in replies:
            assert reply.status_code == 200, reply.text
            prompt = reply.json()["answer"]
            assert fact_of(customer) in prompt
            assert knowledge in prompt
            assert set(re.findall(r"customer\d+", prompt)) == {customer}
        assert crews.memories(service.tenants[customer]) == [fact_of(customer)]
        assert crews.chunks(service.tenants[customer]) == [knowledge]


@both_handlers
def test_a_request_without_a_known_token_is_refused(service, route):
    stored_digest = hashlib.sha256(token_of(CUSTOMERS[0]).encode()).hexdigest()
    for headers in {}, *map(bearer, ["wrong", CUSTOMERS[0], f"./{CUSTOMERS[0]}", stored_digest]):
        assert service.client.post(route, json={"text": crews.LESSON}, headers=headers).status_code == 401
    assert [each for config in service.tenants.values() for each in crews.documents(config)] == []


@both_handlers
def test_a_full_quota_refuses_that_customer_alone(service, server, route):
    full, other = CUSTOMERS[:2]
    assert service.ask(route, full, crews.LESSON).status_code == 200
    server.set_quota(service.tenants[full], records=1)

    reply = service.ask(route, full, offline.FACT_MARK + fact_of(full))

    assert (reply.status_code, reply.json()) == (507, {"detail": "Your memory is full."})
    assert crews.memories(service.tenants[full]) == [crews.FACT]
    assert service.ask(route, other, crews.LESSON).status_code == 200


@both_handlers
def test_a_quota_that_fills_during_a_run_gives_the_answer_and_what_was_lost(
    service, server, route, monkeypatch
):
    config = service.tenants[CUSTOMERS[0]]
    before_prompt(service, monkeypatch, "You are Support", lambda: server.set_quota(config, records=1))

    reply = service.ask(route, CUSTOMERS[0], crews.LESSON)

    assert (reply.status_code, reply.json()["not_saved"]) == (507, [crews.FACT])
    assert crews.LESSON in reply.json()["answer"]
    assert crews.memories(config) == []


@both_handlers
def test_an_answer_made_without_the_knowledge_is_withheld(service, server, route, monkeypatch):
    config = service.tenants[CUSTOMERS[0]]
    before_prompt(service, monkeypatch, "Your goal is to rewrite", lambda: server.revoke(config))

    reply = service.ask(route, CUSTOMERS[0], crews.QUESTION)

    assert (reply.status_code, reply.json()) == (
        503,
        {"detail": "Your history could not be read. Try again."},
    )


@both_handlers
def test_a_missing_secret_is_explained_in_the_log_and_not_to_the_customer(service, route, caplog):
    (missing := service.secrets / CUSTOMERS[0] / "WARM_URL").unlink()

    reply = service.ask(route, CUSTOMERS[0], crews.QUESTION)

    assert (reply.status_code, reply.json()) == (503, {"detail": "Your memory is unavailable."})
    assert f"{missing} is missing" in caplog.text


def app_with(dependency):
    """Return an app whose handler runs a crew, and the list of all that its requests raise."""
    app, errors = FastAPI(), []

    @app.post("/", dependencies=[Depends(dependency)])
    def learn():
        crews.crew(memory=True, knowledge_sources=crews.sources()).kickoff()

    async def recording(scope, receive, send):
        try:
            await app(scope, receive, send)
        except Exception as error:
            errors.append(error)

    return recording, errors


def test_a_tenant_chosen_in_a_synchronous_dependency_fails_the_handler_and_says_how_to_carry_it(
    server, tenant
):
    customer, left_with = replace(server.new_tenant(), embedder=tenant.embedder), []

    def choose_customer():
        try:
            with use(customer):
                yield
        except Exception as error:
            left_with.append(error)
            raise

    install(tenant)
    app, errors = app_with(choose_customer)
    with serving(app) as client:
        assert client.post("/").status_code == 500

    (error,) = errors
    assert isinstance(error, WarmError)
    assert re.search("synchronous FastAPI dependency: open it in that .*handler", str(error))
    assert left_with == [error]
    assert crews.documents(tenant) == crews.documents(customer) == []


def test_a_tenant_chosen_in_an_async_dependency_reaches_the_handler(server, tenant):
    customer = replace(server.new_tenant(), embedder=tenant.embedder)

    async def choose_customer():
        async with use(customer):
            yield

    install(tenant)
    app, errors = app_with(choose_customer)
    with serving(app) as client:
        assert client.post("/").status_code == 200

    assert errors == []
    assert (crews.memories(customer), crews.chunks(customer)) == ([crews.FACT], [crews.POLICY])
    assert crews.documents(tenant) == []
