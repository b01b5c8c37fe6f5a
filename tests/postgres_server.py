"""A real, private PostgreSQL server, on a socket in a temporary folder, and PgBouncer before it.

with PostgresServer() as server:
    lq = LiteQueue(server.new_database())
"""

import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
from filelock import FileLock
from sqlalchemy import make_url

from tests.machine import apt_install
from tests.support import until

# Beside the temporary folders, where the unprivileged user can run it too.
_CONDA_PREFIX = Path(tempfile.gettempdir(), f"litequeue-postgresql-{os.getuid()}")
# Its input ends when the process that owns the server does, even by kill -9.
_CLEANER = 'read _; "$0" stop -s -m immediate -D "$1/data" 2>/dev/null; rm -rf "$1"'
_HBA = "local all postgres,+borrowers trust\nlocal all all scram-sha-256\n"


def _installed():
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest_first = sorted(debian, key=lambda path: -float(path.parts[-3]))
    candidates = [*on_path, *newest_first, _CONDA_PREFIX / "bin/initdb"]
    return next((each.parent for each in candidates if each.with_name("pg_ctl").exists()), None)


def programs():
    """The folder that has `initdb` and `pg_ctl`. Installs them if need be."""
    with FileLock(f"{_CONDA_PREFIX}.lock"):  # One installer, however many processes ask.
        if not _installed():
            apt_install("postgresql")
        if not _installed() and shutil.which("micromamba"):
            create = ["micromamba", "create", "-qy", "-p", _CONDA_PREFIX, "-c", "conda-forge"]
            subprocess.run([*create, "postgresql"])
        if folder := _installed():
            return folder
    raise RuntimeError(
        "The tests need PostgreSQL's initdb and pg_ctl. Install them, with `sudo apt-get install "
        "postgresql` or conda-forge's `postgresql`, and add them to PATH."
    )


def pgbouncer():
    """Its path. Installs it if need be."""
    folders = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    if not shutil.which("pgbouncer", path=folders):
        apt_install("pgbouncer")
    if path := shutil.which("pgbouncer", path=folders):
        return path
    raise RuntimeError("The tests need PgBouncer. Install it: `sudo apt-get install pgbouncer`.")


class PostgresServer:
    """Runs from construction until `close`. Other keywords are the server's settings.

    The user `postgres` and members of the role `borrowers` need no password, and all others do.
    """

    def __init__(self, *, fsync=False, **settings):
        self.programs = programs()
        self.folder = Path(tempfile.mkdtemp(prefix="litequeue-pg-"))
        self._data, self._numbers = self.folder / "data", itertools.count(1)
        self._as_owner = {"cwd": "/"}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._as_owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._cleaner = subprocess.Popen(
            ["sh", "-c", _CLEANER, self.programs / "pg_ctl", self.folder],
            stdin=subprocess.PIPE,
            start_new_session=True,
            **self._as_owner,
        )
        try:
            self._initdb()
            (self._data / "pg_hba.conf").write_text(_HBA)
            ours = {"listen_addresses": "", "unix_socket_directories": self.folder, "port": 5432}
            ours |= {"fsync": fsync, "full_page_writes": fsync, "max_connections": 300}
            with (self._data / "postgresql.conf").open("a") as file:
                file.writelines(
                    f"{name} = '{value}'\n" for name, value in (ours | settings).items()
                )
            self.start()
        except BaseException:
            self.close()
            raise

    def _run(self, program, *arguments):
        command = [self.programs / program, "-D", self._data, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, **self._as_owner)
        if done.returncode:
            raise RuntimeError(f"{program} failed:\n{done.stdout}{done.stderr}{self.log()[-2000:]}")

    def _initdb(self):
        self._run("initdb", "-N", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C")

    def upgrade(self):
        """Moves the data to a new cluster with `pg_upgrade`, and starts that in the old's place."""
        self.stop()
        old = self._data.rename(self.folder / "old")
        self._initdb()
        for name in ("postgresql.conf", "pg_hba.conf"):
            shutil.copyfile(old / name, self._data / name)
        folders = ["-b", self.programs, "-B", self.programs, "-d", old, "-D", self._data]
        command = [self.programs / "pg_upgrade", *folders, "-U", "postgres"]
        subprocess.run(command, check=True, **self._as_owner | {"cwd": self.folder})
        self.start()

    @contextmanager
    def pooler(self, url, mode, **settings):
        """Runs PgBouncer, and gives its URL for that database, which it knows as `pooled`."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        os.chown(folder, self._as_owner.get("user", -1), -1)
        target = f"host={self.folder} port=5432 dbname={make_url(url).database} user=postgres"
        ours = {"unix_socket_dir": folder, "listen_port": 6432, "auth_type": "any"}
        lines = [f"{name} = {value}" for name, value in (ours | settings).items()]
        lines = ["[databases]", f"pooled = {target}", "[pgbouncer]", f"pool_mode = {mode}", *lines]
        (folder / "pgbouncer.ini").write_text("\n".join(lines))
        pooled = f"postgresql://postgres@/pooled?host={folder}&port=6432"

        def answers():
            with suppress(psycopg.OperationalError):
                return self.execute("SELECT 1", pooled)

        # The shell ends it when its input ends, as that does with this process, even by kill -9.
        script = '"$0" --quiet "$1" & read _; kill -KILL $!; wait'
        command = ["sh", "-c", script, pgbouncer(), folder / "pgbouncer.ini"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, **self._as_owner) as shell:
            try:
                until(answers)
                yield pooled
            finally:
                shell.communicate(b"\n")

    def log(self):
        path = self.folder / "log"
        return path.read_text(errors="replace") if path.exists() else ""

    @property
    def running(self):
        return (self._data / "postmaster.pid").exists()

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log")

    def stop(self, mode="fast"):
        """The mode "immediate" is a crash: the next start has to recover."""
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def url(self, name="postgres", user="postgres"):
        return f"postgresql://{user}@/{name}?host={self.folder}&port=5432"

    def execute(self, statement, url=None):
        """Runs SQL as the superuser, and returns any rows."""
        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        """The URL of an empty database. litequeue, SQLAlchemy and psycopg all read it."""
        name = self.new_name()
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def new_name(self):
        return f"queue_{next(self._numbers)}"

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {make_url(url).database} WITH (FORCE)")

    def close(self):
        if self._cleaner.returncode is None:
            self._cleaner.communicate(b"\n")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
