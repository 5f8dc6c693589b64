"""A throwaway PostgreSQL with pgvector, over TLS on loopback."""

import os
import pwd
import secrets
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

from peers import certificates
from peers.certificates import LOOPBACK
from peers.machine import CORES, scratch, tool

SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "ssl": "on",
    "ssl_cert_file": "../tls.pem",
    "ssl_key_file": "../tls.pem",
    # The table and its index fit in the first, and the graph in the second while it is built.
    "shared_buffers": "3GB",
    "maintenance_work_mem": "2GB",
    "max_wal_size": "8GB",
    "max_parallel_maintenance_workers": CORES - 1,  # The leader works too.
    # Each search goes straight to the index, with no planning or compiling.
    "enable_seqscan": "off",
    "plan_cache_mode": "force_generic_plan",
    "jit": "off",
}


@contextmanager
def connection() -> Iterator[psycopg.Connection[Any]]:
    with scratch() as directory:
        ca_cert, password, port = certificates.issue(directory), secrets.token_hex(16), _free_port()
        (directory / "password").write_text(password)
        programs, account = _programs_and_account(directory)

        def run(name: str, *arguments: str) -> None:
            command = [str(programs / name), "--pgdata=data", *arguments]
            subprocess.run(command, cwd=directory, env={}, stdout=subprocess.DEVNULL, check=True, **account)

        run("initdb", "--username=bench", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8")
        with (directory / "data/postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in (SETTINGS | {"port": port}).items())
        try:
            run("pg_ctl", "start", "--log=log")
        except subprocess.CalledProcessError as error:
            raise RuntimeError((directory / "log").read_text()) from error
        try:
            address = f"postgresql://bench:{password}@{LOOPBACK}:{port}/postgres?sslmode=verify-full"
            with psycopg.connect(address, sslrootcert=str(ca_cert), autocommit=True) as connected:
                yield connected
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def _programs_and_account(directory: Path) -> tuple[Path, dict[str, Any]]:
    """PostgreSQL will not run as root, and another user cannot read root's cache, so it is installed anew."""
    if os.geteuid() != 0:
        return tool("pgvector"), {}
    nobody = pwd.getpwnam("nobody")
    for path in (directory, *directory.iterdir()):
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    programs = tool("pgvector", WARM_CACHE=str(directory))
    return programs, {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])
