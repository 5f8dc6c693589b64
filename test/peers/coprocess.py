"""Another process that answers each line of JSON with one."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def coprocess(command: list[str], **environment: str) -> Iterator[Callable[[Any], Any]]:
    """Yield a function that asks it. It must end when its input does."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, env=os.environ | environment, stdin=pipe, stdout=pipe, text=True
    ) as process:

        def ask(request: Any) -> Any:
            assert process.stdin
            assert process.stdout
            print(json.dumps(request), file=process.stdin, flush=True)
            if not (reply := process.stdout.readline()):
                raise subprocess.CalledProcessError(process.wait(), command)
            return json.loads(reply)

        yield ask
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
