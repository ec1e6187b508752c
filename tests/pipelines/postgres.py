"""A PostgreSQL server of the tests' own, on loopback, and the real target that loads it."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.command import offline_environment, parse

TARGET = Path(__file__).parents[2] / ".tools/target-postgres/bin/target-postgres"
_USER = "postgres"


@dataclass(frozen=True)
class Database:
    programs: Path
    port: int

    @property
    def connection(self):
        """As the target's settings."""
        return {
            "host": "127.0.0.1",
            "port": self.port,
            "user": _USER,
            "password": "unchecked",
            "database": "postgres",
        }

    def rows(self, schema, table):
        return self.query(f'SELECT * FROM "{schema}"."{table}"')

    def query(self, select):
        """The rows as PostgreSQL spells them in JSON, which keeps every digit."""
        connection = f"host=127.0.0.1 port={self.port} user={_USER} dbname=postgres client_encoding=UTF8"
        query = f"SELECT to_jsonb(loaded) FROM ({select}) AS loaded"
        lines = subprocess.check_output([self.programs / "psql", "-XAt", "-c", query, connection])
        return [parse(line) for line in lines.splitlines()]

    def load(self, messages, schema, folder, **settings):
        """Returns the last state that the target confirms. The stream `a-b` goes to the table `b`."""
        config = {
            **self.connection,
            "default_target_schema": schema,
            "add_record_metadata": False,
            "activate_version": False,
            **settings,
        }
        (folder / "target.json").write_text(json.dumps(config))
        command = [TARGET, "--config=target.json"]
        states = subprocess.check_output(
            command, input=messages, cwd=folder, env=offline_environment(folder), timeout=600
        )
        return json.loads(states.splitlines()[-1]) if states else {}


@contextlib.contextmanager
def running():
    programs = _find_programs()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    # PostgreSQL refuses to run as root.
    owner = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="tap-bigquery-postgres-") as home:

        def run(program, *arguments):
            subprocess.run([programs / program, "-D", "data", *arguments], cwd=home, user=owner, check=True)

        if owner:
            shutil.chown(home, owner)
        run("initdb", f"--username={_USER}", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off -c timezone=UTC"
        run("pg_ctl", "--log=log", "-o", options, "start")
        try:
            yield Database(programs, port)
        finally:
            run("pg_ctl", "--mode=immediate", "stop")


def _find_programs():
    # Debian keeps the server's programs off the PATH.
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    assert initdb, "PostgreSQL's initdb is not on the PATH. Install the server: `apt-get install postgresql`."
    return Path(initdb).resolve().parent
