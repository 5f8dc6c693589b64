import subprocess
import sys

import crew
import offline
from warm_crewai import WarmMemoryStorage

FACT = "Deploys go out on Friday."


def test_the_examples_prompt_has_an_earlier_runs_memory_and_the_knowledge(server, tmp_path):
    tenant = server.with_own_key()
    (mount := tmp_path / "secret").mkdir()
    for name, value in server.secret(tenant).items():
        (mount / name).write_text(value)

    def run(task, home):
        home.mkdir()
        environment = {"HOME": home, "WARM_BINDING_DIR": mount}
        command = [sys.executable, crew.__file__, task]
        result = subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    run(offline.FACT_MARK + FACT, tmp_path / "first")
    prompt = run("When do deploys go out?", tmp_path / "second")
    assert "Current Task: When do deploys go out?" in prompt
    assert FACT in prompt
    assert crew.HANDBOOK in prompt
    assert [record.content for record in WarmMemoryStorage(tenant).list_records()] == [FACT]
    stored = server.post("documents/list", {"include": ["text"]}, tenant.tenant_id)["documents"]
    assert sorted(each["text"] for each in stored) == [FACT, crew.HANDBOOK]
