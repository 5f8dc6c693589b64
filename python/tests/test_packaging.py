"""The package as a user installs it: in a fresh environment, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from crewai.memory.storage.lancedb_storage import LanceDBStorage
from crewai.memory.types import MemoryRecord

import crew
import offline

REPOSITORY = Path(__file__).parents[2]
LEARNED, IMPORTED = "Deploys go out on Friday.", "Deploys never go out at night."


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def uv(*arguments, cwd):
    run(run(REPOSITORY / "hack/tool", "uv"), *arguments, cwd=cwd)


def wheel(clone):
    """Built by way of the source distribution, so that is tested too."""
    uv("build", "python", "--out-dir", "dist", cwd=clone)
    (built,) = clone.glob("dist/*.whl")
    return built


def git_url(clone):
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "python"], ["commit", "--message=Test"]):
        run(*git, *arguments, cwd=clone, env={"PATH": os.environ["PATH"]})  # none of the user's settings
    return f"git+{clone.as_uri()}#subdirectory=python"


def new_environment(directory, package, *more):
    clone, environment = directory / "clone", directory / "venv"
    shutil.copytree(
        REPOSITORY / "python", clone / "python", ignore=shutil.ignore_patterns(".*", "__pycache__")
    )
    uv("venv", "--python", sys.executable, environment, cwd=clone)
    pins = ("--constraint", "python/requirements.txt")
    uv("pip", "install", "--python", environment, *pins, package(clone), *more, cwd=clone)
    shutil.rmtree(clone)
    return environment


@pytest.fixture
def environment(tmp_path):
    yield (environment := new_environment(tmp_path, wheel, "pytest"))
    shutil.rmtree(environment)  # pytest keeps the files of its last runs, and these are large


def own_files(environment):
    """The code, and the metadata that names the dependencies, the command and the plugin."""
    (packages,) = environment.glob("lib/*/site-packages")
    patterns = "*warm_crewai/**/*.py", "warm_crewai/py.typed", "warm_*/METADATA", "warm_*/entry_points.txt"
    paths = (path for each in patterns for path in packages.glob(each))
    return {path.relative_to(packages): path.read_bytes() for path in paths}


def test_a_git_url_installs_the_same_as_the_wheel(tmp_path):
    of_url, of_wheel = (
        own_files(new_environment(tmp_path / each.__name__, each, "--no-deps")) for each in (git_url, wheel)
    )
    assert of_url == of_wheel
    assert {"__init__.py", "py.typed", "METADATA", "entry_points.txt"} <= {path.name for path in of_url}


def test_an_install_runs_the_command_the_example_and_the_plugin_and_is_typed(environment, server, tmp_path):
    home = shutil.copytree(Path(crew.__file__).parent, tmp_path / "home")
    variables = {"HOME": home, "OTEL_SDK_DISABLED": "true", "CREWAI_TRACING_ENABLED": "false"}
    variables |= {"CREWAI_DISABLE_TELEMETRY": "true", "PATH": server.command[0].parent}
    variables |= server.secret(server.with_own_key())

    def installed(program, *arguments):
        return run(environment / "bin" / program, *arguments, cwd=home, env=variables)

    (vector,) = offline.WordEmbedder()([IMPORTED])
    record = MemoryRecord(content=IMPORTED, scope="/crew/research/facts", embedding=vector.tolist())
    LanceDBStorage(home / "memory").save([record])
    assert installed("warm-crewai", "import-lancedb", "memory") == "1 imported, 0 already there, 0 refused"

    installed("python", "crew.py", offline.FACT_MARK + LEARNED)
    prompt = installed("python", "crew.py", "When do deploys go out?")
    assert [fact for fact in (IMPORTED, LEARNED, crew.HANDBOOK) if fact not in prompt] == []

    (home / "test_plugin.py").write_text("def test_tenant(warm_tenant): assert warm_tenant.tenant_id")
    assert "1 passed" in installed("pytest", "test_plugin.py")

    (package,) = environment.glob("lib/*/site-packages/warm_crewai")
    assert (package / "py.typed").is_file()
