"""Save a handoff note on warm-server from a CrewAI Flow, recall it, and print the result as JSON.

    python handoff_flow.py --project billing --note "The migration is half done."
    python handoff_flow.py --project billing < note.txt

It needs crewai, the warm-server program and the tenant's Secret, as variables or mounted. It uses no model.
"""

import argparse
import asyncio
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from typing import Any, NoReturn

# Before CrewAI is imported, so that it calls no one.
os.environ.update(
    OTEL_SDK_DISABLED="true",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_TRACING_ENABLED="false",
    CREWAI_DISABLE_VERSION_CHECK="true",
)

try:
    from crewai.flow.flow import Flow, FlowState, listen, start
    from crewai.mcp import MCPClient
    from crewai.mcp.transports.stdio import StdioTransport
except ImportError as error:
    sys.exit(f"handoff_flow: cannot import crewai: {error}")
except KeyboardInterrupt:  # the import takes seconds
    sys.exit("handoff_flow: interrupted")

CALL_SECONDS = 10
TOTAL_SECONDS = 80
FORWARDED = ["WARM_URL", "WARM_API_KEY", "WARM_TENANT_ID", "WARM_CA_CERT", "WARM_BINDING_DIR"]


def server_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in FORWARDED if name in os.environ}


class Handoff(FlowState):
    project: str = ""
    note: str = ""
    run_id: str = ""
    command: tuple[str, ...] = ("warm-server", "mcp")
    saved_id: int | None = None


class HandoffFlow(Flow[Handoff]):
    # Otherwise every Flow opens a LanceDB store on the local disk.
    _skip_auto_memory: bool = True

    @start()
    async def save(self) -> int:
        state: Handoff = self.state
        # With it, a run that is repeated gets the first run's id, and adds no second note.
        identity = ["crewai", state.project, state.run_id, state.note]
        fingerprint = hashlib.sha256(json.dumps(identity, ensure_ascii=False, separators=(",", ":")).encode())
        metadata = {
            "integration": "crewai",
            "platformSource": "crewai",
            "runId": state.run_id,
            "crewaiFlowId": state.id,
            "sourceFingerprint": fingerprint.hexdigest(),
        }
        reply = await self._call("save_memory", text=state.note, metadata=metadata)
        # Replies quote the note, so here and below only their start is believed.
        saved = re.match(r"(?:Saved memory|Memory already saved as) #([0-9]+)[:.] ", reply)
        if not saved:
            raise RuntimeError("save_memory did not confirm an id")
        state.saved_id = int(saved[1])
        return state.saved_id

    @listen(save)
    async def read_back(self, saved_id: int) -> dict[str, Any]:
        recalled = {
            "index": await self._call("search", query="", limit=20),
            "timeline": await self._call("timeline", anchor=saved_id, depth_before=1, depth_after=1),
            "details": await self._call("get_observations", ids=[saved_id]),
        }
        if not re.match(rf"Selected observations .*\n\n#{saved_id} — ", recalled["details"]):
            raise RuntimeError("get_observations did not return the note")
        return {"saved_id": saved_id, "recalled": recalled, "flow_id": self.state.id}

    async def _call(self, tool: str, **arguments: Any) -> str:
        program, *options = self.state.command
        client = MCPClient(
            StdioTransport(program, options, server_environment()),
            connect_timeout=CALL_SECONDS,
            execution_timeout=CALL_SECONDS,
            max_retries=1,  # CrewAI counts attempts
        )
        try:
            async with client:
                # call_tool would drop the error flag.
                result = await client.call_tool_result(tool, {**arguments, "project": self.state.project})
        except Exception as error:
            # Even a save, which may have been stored: the fingerprint sees to that.
            raise RuntimeError(f"{tool} failed: {error}; it is safe to run this again") from error
        if result.is_error:
            raise RuntimeError(f"{tool} failed: {result.content}")
        return result.content


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see --help")


def read_inputs() -> dict[str, Any]:
    parser = Parser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False)
    parser.add_argument("--project", required=True, help="the project of every call")
    parser.add_argument("--note", help="the note (default: standard input)")
    parser.add_argument("--run-id", default="", help="the same note under another run id is a new note")
    parser.add_argument("--binding-dir", metavar="DIR", help="where the tenant's Secret is mounted")
    parser.add_argument("--server", metavar="PATH", default="warm-server", help="the warm-server program")
    given, unknown = parser.parse_known_args()
    if unknown:  # not shown, as they may be words of the note
        parser.error("unknown arguments, or a note without quotes")
    typed = sys.stdin.buffer.read() if given.note is None else os.fsencode(given.note)
    note = typed.decode("utf-8-sig").strip()
    if not note or not given.project.strip():
        raise ValueError(f"the {'project' if note else 'note'} is blank")
    program = shutil.which(given.server)
    if not program:
        raise ValueError(f"cannot find the program {given.server}; put it on PATH, or pass --server")
    command = [program, "mcp"] + ([] if given.binding_dir is None else [f"--binding-dir={given.binding_dir}"])
    # Of a program that refuses its settings, CrewAI would say only that the connection closed.
    trial = subprocess.run(
        command, env=server_environment(), input="", capture_output=True, text=True, timeout=CALL_SECONDS
    )
    if trial.returncode:
        raise ValueError(trial.stderr.removeprefix("Error: ") or f"{program} ended with {trial.returncode}")
    return {"project": given.project, "note": note, "run_id": given.run_id, "command": command}


def main() -> int:
    flow = None
    with (
        open(os.dup(1), "w", encoding="utf-8") as stdout,
        open(os.dup(2), "w", errors="backslashreplace") as stderr,
    ):
        try:
            inputs = read_inputs()
            # CrewAI prints each call's arguments, from threads that outlast the call, so this stays.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), 1)
                os.dup2(nowhere.fileno(), 2)
            flow = HandoffFlow(tracing=False)
            result = asyncio.run(asyncio.wait_for(flow.kickoff_async(inputs), TOTAL_SECONDS))
            print(json.dumps(result, ensure_ascii=False, indent=2), file=stdout, flush=True)
            return 0
        except KeyboardInterrupt:
            cause = "interrupted"
        except asyncio.TimeoutError:
            cause = f"timed out after {TOTAL_SECONDS} seconds in all"
        except UnicodeError:
            cause = "the note and the arguments must be UTF-8"
        except Exception as error:
            cause = " ".join(str(error).split())
        if flow and flow.state.saved_id is not None:
            cause = f"the note is saved as #{flow.state.saved_id}, but was not recalled: {cause}"
        print(f"handoff_flow: {cause}", file=stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
