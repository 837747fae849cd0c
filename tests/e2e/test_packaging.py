"""An installed SkillOps runs away from the checkout, with its templates, static files and SQL."""

import re
import subprocess
import sysconfig
import time
import venv
import zipfile

import pytest

from tests.support.paths import ROOT
from tests.support.server import Server

pytestmark = pytest.mark.slow

OFFLINE_PIP_OPTIONS = [
    "--quiet",
    "--no-index",
    "--no-deps",
    "--no-build-isolation",
    "--disable-pip-version-check",
]


def run_python(environment, *arguments):
    command = [environment / "bin" / "python", *arguments]
    result = subprocess.run(command, cwd=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def environment(tmp_path):
    """A new environment that borrows this one's dependencies, but not its link to the checkout."""
    venv.create(folder := tmp_path / "environment", symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder


def install_and_check_serving(environment, source):
    run_python(environment, "-m", "pip", "install", *OFFLINE_PIP_OPTIONS, "--ignore-installed", source)
    assert run_python(environment, "-c", "import skillops; print(skillops.__file__)").startswith(
        str(environment)
    )
    with Server(environment.parent / "elsewhere", command=[environment / "bin" / "skillops"]) as server:
        api = server.api()
        event = {"trace_id": "t", "span_id": "1", "skill": "weather", "start_time": time.time()}
        api.post("/api/v1/events", json=event).raise_for_status()
        api.wait_until_stored()
        assert [row["skill"] for row in api.read("metrics/skills")["results"]] == ["weather"]

        page = api.get("/sign-in").raise_for_status().text
        assert 'type="password"' in page
        files = re.findall(r'(?:href|src)="(/static/[^"]+)"', page)
        assert any(".css" in path for path in files)
        assert {path: api.get(path).status_code for path in files} == dict.fromkeys(files, 200)


def test_a_wheel_holds_every_file_and_runs(environment, tmp_path):
    run_python(environment, "-m", "pip", "wheel", *OFFLINE_PIP_OPTIONS, "--wheel-dir", tmp_path, ROOT)
    [wheel] = tmp_path.glob("*.whl")
    sources = {
        path.relative_to(ROOT).as_posix()
        for package in ("skillops", "ingest", "dashboards")
        for path in (ROOT / package).rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert sources - set(archive.namelist()) == set()
        shared_rules = (ROOT / "sdk/skillops_sdk/loading/skill_yaml_rules.py").read_bytes()
        assert archive.read("skillops/definitions/skill_yaml_rules.py") == shared_rules
        shared_schemas = (ROOT / "sdk/skillops_sdk/tool_schemas.py").read_bytes()
        assert archive.read("skillops/definitions/tool_schemas.py") == shared_schemas
    install_and_check_serving(environment, wheel)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this copy is not a Git repository")
def test_an_install_from_git_runs(environment):
    install_and_check_serving(environment, f"git+{ROOT.as_uri()}")
