"""The commands `skillops-sdk new` and `skillops-sdk run`.

`skills.write(name, body, **yaml_keys)` writes a skill; by default it is read-only, low-risk and version 1,
and returns its params. In a body, `log_run()` adds a word to `skills.logged_runs()`.
"""

import json
import shlex

from skillops.definitions import skill_yaml, yaml_json
from skillops.definitions.problems import ProblemLog
from tests.support.paths import ROOT
from tests.support.sdk import log_run, run_sdk_command

EXAMPLE_SKILLS = ROOT / "examples" / "support" / "skills"


def test_a_new_skill_runs_as_the_command_says_and_can_be_pushed(tmp_path):
    new_process = run_sdk_command("new", "数字数", "--folder", "my skills", cwd=tmp_path)
    run_process = run_sdk_command(*shlex.split(new_process.stdout.splitlines()[-1])[1:], cwd=tmp_path)
    assert (run_process.returncode, json.loads(run_process.stdout)["data"]) == (0, {"characters": 5})
    problems, text = ProblemLog(), (tmp_path / "my skills/数字数/skill.yaml").read_text("utf-8")
    assert (
        skill_yaml.read("skill.yaml", yaml_json.from_yaml(text), problems).name == "数字数"
        and not problems.warnings
    )
    for name, message in {"数字数": "exists already", "../up": "a name is up to 64"}.items():
        refusal = run_sdk_command("new", name, "--folder", "my skills", cwd=tmp_path)
        assert refusal.returncode == 2 and message in refusal.stderr


def test_a_skill_runs_alone_with_what_it_depends_on():
    process = run_sdk_command(
        "run",
        EXAMPLE_SKILLS / "refund_order",
        "-",
        "--permission",
        "member",
        input="\ufeff{order_id: 'A1001'}",
    )
    assert json.loads(process.stdout)["data"] == {"amount": 299}, process.stderr


def test_running_shows_what_is_wrong_and_loads_no_other_skill(skills):
    skills.write("other", module_code=log_run())
    skills.write("a", "print('noise'); 1 / 0")
    failed_run = run_sdk_command("run", ".", cwd=skills.root / "a")
    assert (failed_run.returncode, json.loads(failed_run.stdout)["error_code"]) == (1, "INTERNAL_ERROR")
    assert "Traceback" in failed_run.stderr and skills.logged_runs() == []
    skills.write("a", "(")
    broken_run = run_sdk_command("run", skills.root / "a")
    assert (broken_run.returncode, broken_run.stdout) == (2, "") and "SyntaxError" in broken_run.stderr
