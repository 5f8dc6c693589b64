"""Small real crews, and ways to see what they stored."""

import json
import os
import ssl
import subprocess
import sys
from dataclasses import replace
from functools import cache

import httpx
import pytest
from crewai import Agent, Crew, Flow, Task
from crewai.flow import HumanFeedbackPending, human_feedback, listen, start
from crewai.knowledge.source.string_knowledge_source import StringKnowledgeSource
from crewai.lite_agent import LiteAgent
from pydantic import Field

import offline

FACT = "Deploys go out on Friday."
LESSON = offline.FACT_MARK + FACT
POLICY = "Deploys go out only after a review."
QUESTION = "When do deploys go out?"
# From this length, deep recall asks the LLM what to search for.
LONG_QUERY = "Tell me more. " * 15
HOSTED_LLM = "gpt-4o-mini"
SECRETS_MODEL = "text-embedding-3-small"
# With all three given, CrewAI does not ask the LLM for them.
FILED = {"scope": "/", "categories": [], "importance": 0.5}


class LLM(offline.ScriptedLLM):
    """Keeps every prompt. `replies` maps the start of a prompt to a function that answers it."""

    model: str = "scripted"
    prompts: list[str] = Field(default_factory=list)
    replies: dict = Field(default_factory=dict)

    def call(self, messages, *args, **kwargs):
        prompt = "\n".join(message["content"] for message in messages)
        self.prompts.append(prompt)
        for beginning, reply in self.replies.items():
            if prompt.startswith(beginning):
                return reply(prompt)
        return super().call(messages)

    async def acall(self, messages, *args, **kwargs):
        return self.call(messages)


class Learning(Flow):
    @start()
    def learn(self):
        self.remember(FACT, **FILED)
        return [match.record.content for match in self.recall(QUESTION)]


class Absent:
    def request_feedback(self, context, flow):
        raise HumanFeedbackPending(context=context)


class Waiting(Flow):
    @start()
    @human_feedback(message="Go on?", provider=Absent())
    def ask(self):
        return "draft"

    @listen(ask)
    def delegate(self):
        crew(memory=True).kickoff()


def llm(**replies):
    return LLM(model="scripted", replies=replies)


def analysing(**analysis):
    """An LLM that reads every long query in this way."""
    return llm(**{"You analyze a query": lambda _: json.dumps(analysis)})


def calling_once(name, arguments, before=lambda: None):
    steps = iter([f"Thought: I act.\nAction: {name}\nAction Input: {json.dumps(arguments)}"])
    return llm(**{"You are Assistant": lambda _: before() or next(steps, "Final Answer: Done.")})


def agent(**options):
    return Agent(**{"role": "Assistant", "goal": "Learn", "backstory": "None.", "llm": llm()} | options)


def lite_agent(**options):
    with pytest.warns(FutureWarning, match="deprecated"):
        return LiteAgent(role="Assistant", goal="Learn", backstory="None.", **options)


def task(description=LESSON, **options):
    return Task(description=description, expected_output="One sentence.", **options)


def crew(*descriptions, member=None, **options):
    member = member or agent()
    tasks = [task(description, agent=member) for description in descriptions or [LESSON]]
    return Crew(agents=[member], tasks=tasks, tracing=False, **options)


def sources(text=POLICY, **options):
    return [StringKnowledgeSource(content=text, **options)]


def hosted(model):
    """An embedder's spec, for the stand-in for OpenAI."""
    return {"provider": "openai", "config": {"model_name": model}}


def naming(config):
    """The config as it is when the Secret names an embedder."""
    return replace(config, embedder_provider="openai", embedder_model=SECRETS_MODEL)


def documents(config):
    """All that the tenant holds, read without the package."""
    headers = {"Authorization": f"Bearer {config.api_key}", "X-Tenant-ID": config.tenant_id}
    listed, body = [], {"limit": 1000, "include": ["text"]}
    while body.get("after", "") is not None:
        url = f"{config.url}/api/v1/documents/list"
        page = httpx.post(url, json=body, headers=headers, verify=_trusting(config.ca_cert)).json()
        listed += page["documents"]
        body["after"] = page["next_cursor"]
    return listed


def memories(config):
    return sorted(each["text"] for each in documents(config) if "crew_scope" in each["metadata"])


def chunks(config):
    return sorted(each["text"] for each in documents(config) if "crew_scope" not in each["metadata"])


def texts(matches):
    return [match.record.content for match in matches]


def found(storage):
    """All that a knowledge storage can find."""
    return sorted(each["content"] for each in storage.search([QUESTION], limit=10_000, score_threshold=0))


def in_new_process(script, secret, home):
    """Run a script with a tenant's Secret and an empty disk, and return what it leaves in `result`."""
    home.mkdir()
    paths = {"HOME": str(home), "CREWAI_STORAGE_DIR": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
    named = {"WARM_EMBEDDER_PROVIDER": "openai", "WARM_EMBEDDER_MODEL": SECRETS_MODEL}
    # CrewAI writes to the standard output from threads of its own.
    script = f"result = None\n{script}\nimport pathlib\npathlib.Path('result').write_text(str(result))"
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | paths | named | secret, cwd=home, check=True
    )
    assert not local_stores(home)
    return (home / "result").read_text()


def local_stores(directory):
    return {*directory.rglob("*.lance"), *directory.rglob("chroma*")}


@cache
def _trusting(ca_cert):
    return ssl.create_default_context(cadata=ca_cert)
