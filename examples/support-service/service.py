"""A support service for many customers. Each is a tenant, so none sees another's memory or knowledge.

Mount each customer's Secret at $SUPPORT_SECRETS/<customer>; its CrewMemory needs 384 dimensions.
With no cluster, that is a folder with the files WARM_URL and WARM_API_KEY.
docs/guides/server.md shows how to make the keys.
$SUPPORT_TOKENS is a JSON file that maps the SHA-256 of each bearer token to its customer.
No model key is needed. From the repository's root, with fastapi and uvicorn installed:

    token=$(openssl rand -hex 32)
    printf '{"%s": "acme"}' "$(printf %s "$token" | sha256sum | cut -d' ' -f1)" > tokens.json
    export SUPPORT_SECRETS=/var/run/customers SUPPORT_TOKENS=tokens.json
    PYTHONPATH=examples/offline-crew uvicorn --app-dir examples/support-service service:app &

    curl localhost:8000/ask --oauth2-bearer "$token" --json '{"text": "Remember this: My plan is Gold."}'
    curl localhost:8000/ask-async --oauth2-bearer "$token" --json '{"text": "What is my plan?"}'
"""

import hashlib
import json
import logging
import os
from pathlib import Path
from typing import Annotated, Any

# Before CrewAI is imported, so that it calls no one.
os.environ.update(
    OTEL_SDK_DISABLED="true",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_TRACING_ENABLED="false",
    CREWAI_DISABLE_VERSION_CHECK="true",
)

from crewai import Agent, Crew, Task
from crewai.knowledge.source.string_knowledge_source import StringKnowledgeSource
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from offline import EMBEDDER, ScriptedLLM
from warm_crewai import MemoryNotRead, MemoryNotSaved, WarmConfig, WarmError, use

SECRETS = Path(os.environ["SUPPORT_SECRETS"])
CUSTOMERS: dict[str, str] = json.loads(Path(os.environ["SUPPORT_TOKENS"]).read_text())

app = FastAPI()
log = logging.getLogger(__name__)


class Message(BaseModel):
    text: str = Field(min_length=1, max_length=10_000)


class EchoLLM(ScriptedLLM):
    """Answers with its prompt, to show what the agent was told. A real service has a real model here."""

    def call(self, messages: Any, *args: Any, **kwargs: Any) -> str:
        reply = super().call(messages)
        return f"Final Answer: {self.task_prompts[-1]}" if reply.startswith("Final Answer") else reply

    async def acall(self, messages: Any, *args: Any, **kwargs: Any) -> str:
        return self.call(messages)


def authenticate(token: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    """The name becomes a path, so it comes from our own table and never from the request."""
    customer = CUSTOMERS.get(hashlib.sha256(token.credentials.encode()).hexdigest())
    if customer is None:
        raise HTTPException(401, "Unknown token.", {"WWW-Authenticate": "Bearer"})
    return customer


Customer = Annotated[str, Depends(authenticate)]


def build_crew(customer: str, message: Message) -> Crew:
    """A crew belongs to the tenant that it was built in, so each request builds its own."""
    agent = Agent(role="Support", goal="Help", backstory="You take notes.", llm=EchoLLM(model="scripted"))
    return Crew(
        name="support",
        agents=[agent],
        tasks=[Task(description=message.text, expected_output="One sentence.", agent=agent)],
        memory=True,
        knowledge_sources=[StringKnowledgeSource(content=f"The plan of {customer} includes refunds.")],
        embedder=EMBEDDER,
        tracing=False,
    )


@app.post("/ask")
def ask(customer: Customer, message: Message) -> dict[str, str]:
    # Not in a synchronous dependency: FastAPI runs that in another context, which does not reach here.
    with use(WarmConfig.from_mount(SECRETS / customer)):
        return {"answer": str(build_crew(customer, message).kickoff())}


@app.post("/ask-async")
async def ask_async(customer: Customer, message: Message) -> dict[str, str]:
    # An async dependency that yields inside this block would do as well.
    async with use(WarmConfig.from_mount(SECRETS / customer)):
        return {"answer": str(await build_crew(customer, message).akickoff())}


@app.exception_handler(WarmError)
def memory_failed(request: Request, error: WarmError) -> JSONResponse:
    """The error names servers and tenants, so it goes to the log and not to the customer."""
    log.error("%s: %s", request.url.path, error)
    is_full = error.code == "quota_exceeded"
    reply: dict[str, Any] = {"detail": "Your memory is full." if is_full else "Your memory is unavailable."}
    # The output is None if the run was refused before it started.
    if isinstance(error, MemoryNotSaved) and error.output is not None:
        reply |= {"answer": str(error.output), "not_saved": [each.content for each in error.records]}
    elif isinstance(error, MemoryNotRead):
        # Its output is withheld, as an answer made without the customer's history may be wrong.
        reply["detail"] = "Your history could not be read. Try again."
    return JSONResponse(reply, 507 if is_full else 503)
