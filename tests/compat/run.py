"""Runs real programs, unmodified, against three nodes. `make compat` installs them and calls this.

Each program gets an empty database, which is made at one node and used at another. Name programs to run only those.
"""

import argparse
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

HERE = Path(__file__).resolve().parent
INSTALLED = HERE.parent.parent / "target" / "compat"
PYTHON = Path(sys.executable)
SECONDS_MAX = 3600
DJANGO_SUITES = ["queries", "aggregation", "expressions", "constraints", "model_fields", "schema"]
NO_TELEMETRY = {
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


class Trial:
    """One program's database, and a directory for its files."""

    def __init__(self, url: str, directory: Path) -> None:
        self.url, self.directory = url, directory

    def run(self, *command: str | Path, check: bool = True, **variables: str) -> str:
        own = {"DATABASE_URL": self.url, "HOME": str(self.directory), "PYTHONPATH": str(self.directory)}
        finished = subprocess.run(
            command,
            cwd=self.directory,
            env=os.environ | NO_TELEMETRY | own | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=SECONDS_MAX,
            check=check,
        )
        return finished.stdout

    def django_database(self, suffix: str = "") -> dict[str, object]:
        url = urlsplit(self.url)
        address = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "NAME": url.path[1:] + suffix}
        return {"ENGINE": "django.db.backends.postgresql", **address}


def wagtail(trial: Trial) -> None:
    trial.run(PYTHON.with_name("wagtail"), "start", "site_", ".")
    databases = {"default": trial.django_database()}
    (trial.directory / "on_henge.py").write_text(
        f"from site_.settings.dev import *\nDATABASES = {databases}\nINSTALLED_APPS += ['django.contrib.postgres']\n"
    )
    search = "from wagtail.models import Page; assert [page.title for page in Page.objects.search('home')] == ['Home']"
    for command in (["migrate"], ["update_index"], ["shell", "-c", search]):
        trial.run(PYTHON, "manage.py", *command, DJANGO_SETTINGS_MODULE="on_henge")


def redmine(trial: Trial) -> None:
    # Its migrations write beside its code, so they run in a copy, without the links to an installed instance.
    trial.run("cp", "-rT", INSTALLED / "redmine/usr/share/redmine", ".")
    for link in ("Gemfile.lock", "instances", "config/database.yml"):
        (trial.directory / link).unlink()
    (trial.directory / "config/database.yml").write_text(f"production:\n  adapter: postgresql\n  url: {trial.url}\n")
    (trial.directory / "Gemfile.local").write_text('gem "pg"\n')
    use = (
        "project = Project.create!(name: 'Shop', identifier: 'shop');"
        "Issue.create!(project: project, tracker: Tracker.first, author: User.first, subject: 'Broken till');"
        "raise unless IssueQuery.new(name: '_').issues.map(&:subject) == ['Broken till']"
    )
    variables = {"RAILS_ENV": "production", "REDMINE_LANG": "en", "SECRET_KEY_BASE": "a test", "X_DEBIAN_SITEID": ""}
    trial.run("bundle", "install", "--local", "--quiet")
    for command in (["db:migrate"], ["redmine:load_default_data"], ["runner", use]):
        trial.run("ruby", "bin/rails", *command, check=True, **variables)


def django(trial: Trial) -> None:
    """Django's own tests. Those in `django_failures.txt` must fail, and no others."""
    databases = {"default": trial.django_database(), "other": trial.django_database("_other")}
    (trial.directory / "on_henge.py").write_text(
        f"DATABASES = {databases}\nSECRET_KEY = 'a test'\nUSE_TZ = False\n"
        "DEFAULT_AUTO_FIELD = 'django.db.models.AutoField'\n"
        "PASSWORD_HASHERS = ['django.contrib.auth.hashers.MD5PasswordHasher']\n"
    )
    options = ["--settings=on_henge", "--parallel=1", "--noinput"]
    output = trial.run(PYTHON, INSTALLED / "django/tests/runtests.py", *options, *DJANGO_SUITES, check=False)
    reports = [line for line in output.splitlines() if line.startswith(("FAIL: ", "ERROR: "))]
    failed = {line.split("(")[1].split(")")[0] for line in reports}
    known = {line for line in (HERE / "django_failures.txt").read_text().splitlines() if line and line[0] != "#"}
    if "\nRan " not in output or failed != known:
        summary = f"\nNewly failing: {sorted(failed - known)}\nNo longer failing: {sorted(known - failed)}"
        raise subprocess.CalledProcessError(1, "runtests.py", output + summary)


PROGRAMS: dict[str, Callable[[Trial], object]] = {
    "active_record": lambda trial: trial.run("ruby", HERE / "active_record.rb"),
    "redmine": redmine,
    "jdbc": lambda trial: trial.run("java", "-cp", "/usr/share/java/postgresql.jar", HERE / "Metadata.java"),
    "typeorm": lambda trial: trial.run("node", HERE / "with_typeorm.js"),
    "sequelize": lambda trial: trial.run("node", HERE / "with_sequelize.js"),
    "pgcli": lambda trial: trial.run(PYTHON, HERE / "with_pgcli.py"),
    "wagtail": wagtail,
    "mlflow": lambda trial: trial.run(PYTHON, HERE / "with_mlflow.py"),
    "prefect": lambda trial: trial.run(PYTHON, HERE / "with_prefect.py"),
    "django": django,
}


def free_addresses() -> Iterator[str]:
    """They lie below the ports that the kernel hands out, which any new connection could take first."""
    for port in range(17400, 18000):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        yield f"127.0.0.1:{port}"


@contextlib.contextmanager
def cluster(henge: Path, directory: Path) -> Iterator[list[str]]:
    """Gives the nodes' addresses for PostgreSQL's protocol."""
    free = free_addresses()
    peers, clients, pages = ([next(free) for _ in range(3)] for _ in range(3))
    with contextlib.ExitStack() as nodes:
        started = []
        for number, addresses in enumerate(zip(peers, clients, pages)):
            flags = [f"--{flag}={address}" for flag, address in zip(("listen", "pg-listen", "http-listen"), addresses)]
            flags += [f"--data={directory / str(number)}", f"--site=site{number}", "--log=error"]
            started.append(nodes.enter_context(subprocess.Popen([henge, "start", *flags])))
            nodes.callback(started[-1].terminate)
        subprocess.run([henge, "init", "--nodes", ",".join(peers), "--shards", "12"], check=True)
        if any(node.poll() is not None for node in started):
            sys.exit("A node has stopped.")
        yield clients


def attempt(name: str, nodes: list[str], directory: Path) -> bool:
    began = time.monotonic()
    commands = ["-c", f"DROP DATABASE IF EXISTS {name}", "-c", f"CREATE DATABASE {name}"]
    # These programs are written for PostgreSQL's default level, and do not retry a transaction.
    commands += ["-c", f"ALTER DATABASE {name} SET default_transaction_isolation = 'read committed'"]
    subprocess.run(["psql", "-Xq", f"postgresql://henge@{nodes[0]}/postgres", *commands], check=True)
    directory.mkdir()
    try:
        PROGRAMS[name](Trial(f"postgresql://henge@{nodes[-1]}/{name}", directory))
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        print(f"{error.output}\n{name}: FAILED", flush=True)
        return False
    print(f"{name}: passed in {time.monotonic() - began:.0f} s", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=f"any of {', '.join(PROGRAMS)}")
    parser.add_argument("--henge", type=Path, default=Path("target/release/henge"), help="the binary to start")
    parser.add_argument("--nodes", help="the addresses of a running cluster, with commas, whose databases it may drop")
    arguments = parser.parse_args()
    if unknown := set(arguments.programs) - set(PROGRAMS):
        parser.error(f"no such program: {', '.join(unknown)}")

    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        directory = Path(name)
        nodes = (
            arguments.nodes.split(",") if arguments.nodes else stack.enter_context(cluster(arguments.henge, directory))
        )
        outcomes = [attempt(program, nodes, directory / program) for program in arguments.programs or PROGRAMS]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
