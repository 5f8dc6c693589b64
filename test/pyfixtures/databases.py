"""A real PostgreSQL on loopback, with an ordinary role that owns its database."""

import os
import pwd
import secrets
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

_TOOL = Path(__file__).parents[2] / "hack/tool"
# It ends the server when its input closes, which it does however the tests end.
_KEEPER = 'exec 3<&0; (read -r _ <&3; kill -QUIT $$) & exec "$@"'


class Database:
    def __init__(self, directory):
        self._programs = Path(subprocess.check_output([_TOOL, "postgres"], text=True).strip())
        self._data = directory / "data"
        self._options = {"cwd": directory, "env": {"LC_ALL": "C", "PGDATA": str(self._data)}}
        # PostgreSQL will not run as root.
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(directory, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        password = secrets.token_hex(16)
        self._run(
            "initdb", "--auth-host=scram-sha-256", "--auth-local=reject", "--encoding=UTF8", "--no-sync"
        )
        self._run(
            *("postgres", "--single", "-c", "exit_on_error=on", "postgres"),
            statements=f"CREATE ROLE warm LOGIN PASSWORD '{password}'\nCREATE DATABASE warm OWNER warm\n",
        )
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port = listener.getsockname()[1]
        self._url = f"postgres://warm:{password}@127.0.0.1:{self._port}/warm"
        self.start()

    def new_schema(self):
        """The flags of a server that keeps its tenants there."""
        return [f"--postgres-url={self._url}", f"--postgres-schema=test_{secrets.token_hex(8)}"]

    def start(self):
        command = [self._programs / "postgres", "-h", "127.0.0.1", "-p", str(self._port)]
        command += ["-k", "", "--shared_buffers=32MB"]
        self._process = subprocess.Popen(
            ["sh", "-c", _KEEPER, "sh", *command], stdin=subprocess.PIPE, **self._options
        )
        while not self._is_ready():
            assert self._process.poll() is None, "PostgreSQL did not start"
            time.sleep(0.01)

    def crash(self):
        self._process.stdin.close()
        self._process.wait()

    def _is_ready(self):
        try:
            return (self._data / "postmaster.pid").read_text().split()[-1:] == ["ready"]
        except FileNotFoundError:
            return False

    def _run(self, name, *arguments, statements=""):
        subprocess.run(
            [self._programs / name, *arguments],
            **self._options,
            input=statements.encode(),
            stdout=subprocess.DEVNULL,
            check=True,
        )


@contextmanager
def running_database():
    # Not among pytest's directories, which only their owner can enter.
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        yield (database := Database(Path(directory)))
        database.crash()
