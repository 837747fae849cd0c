"""The commands `skillops-sdk new` and `skillops-sdk run`."""

import json
import shlex

from skillops.definitions import skill_yaml, yaml_json
from skillops.definitions.problems import ProblemLog
from tests.support.paths import ROOT
from tests.support.sdk import note, sdk

EXAMPLE = ROOT / "examples" / "support" / "skills"


def test_a_new_skill_runs_as_the_command_says_and_can_be_pushed(tmp_path):
    made = sdk("new", "数字数", "--folder", "my skills", cwd=tmp_path)
    ran = sdk(*shlex.split(made.stdout.splitlines()[-1])[1:], cwd=tmp_path)
    assert (ran.returncode, json.loads(ran.stdout)["data"]) == (0, {"characters": 5})
    notes, text = ProblemLog(), (tmp_path / "my skills/数字数/skill.yaml").read_text("utf-8")
    assert (
        skill_yaml.read("skill.yaml", yaml_json.from_yaml(text), notes).name == "数字数"
        and not notes.warnings
    )
    for name, says in {"数字数": "exists already", "../up": "a name is up to 64"}.items():
        refused = sdk("new", name, "--folder", "my skills", cwd=tmp_path)
        assert refused.returncode == 2 and says in refused.stderr


def test_a_skill_runs_alone_with_what_it_depends_on():
    paid = sdk(
        "run", EXAMPLE / "refund_order", "-", "--permission", "member", input="\ufeff{order_id: 'A1001'}"
    )
    assert json.loads(paid.stdout)["data"] == {"amount": 299}, paid.stderr


def test_running_shows_what_is_wrong_and_loads_no_other_skill(skills):
    skills.write("other", before=note())
    skills.write("a", "print('noise'); 1 / 0")
    failed = sdk("run", ".", cwd=skills.root / "a")
    assert (failed.returncode, json.loads(failed.stdout)["error_code"]) == (1, "INTERNAL_ERROR")
    assert "Traceback" in failed.stderr and skills.noted() == []
    skills.write("a", "(")
    broken = sdk("run", skills.root / "a")
    assert (broken.returncode, broken.stdout) == (2, "") and "SyntaxError" in broken.stderr
