"""Loading and reloading skills from folders and git repositories.

`skills.write(name, body, **yaml_keys)` writes a skill; by default it is read-only, low-risk and version 1,
and returns its params. In a body, `log_run()` adds a word to `skills.logged_runs()`, and
WAIT_FOR_GO_FILE blocks until `skills.create_go_file()`. `HERE` is a folder that handlers share.
"""

import gc
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillops_sdk.loading import folders
from skillops_sdk.runtime import Git, Library, Runtime
from tests.support.sdk import WAIT_FOR_GO_FILE, log_run, run_python
from tests.support.server import wait_until


def test_adding_editing_and_deleting_a_folder_take_effect(skills):
    runtime = skills.runtime()
    assert runtime.call("查天气").error_code == "UNKNOWN_SKILL"
    for answer in (1, 2):
        skills.write("team/查天气", f"return {answer}")
        wait_until(lambda answer=answer: runtime.call("查天气").data == answer)
    shutil.rmtree(skills.root / "team")
    wait_until(lambda: runtime.call("查天气").error_code == "UNKNOWN_SKILL")


def test_a_fork_keeps_reloading(skills):
    skills.write("a", "return 'old'")
    process = run_python(f"""
        import os, time
        from pathlib import Path
        from skillops_sdk.runtime import Runtime
        runtime = Runtime(root := Path({str(skills.root)!r}))
        if os.fork():
            os.wait()
        else:
            for word in ("new", "newer"):
                (root / "a/handler.py").write_text(f"async def handle(params): return {{word!r}}")
                while runtime.call("a").data != word:
                    time.sleep(0.02)
                print(word, flush=True)
    """)
    assert process.stdout.split() == ["new", "newer"] and process.returncode == 0, process.stderr


def test_a_running_call_finishes_on_its_own_version_which_is_then_unloaded(skills):
    answer = "[helper.N, Path(__file__).with_name('n.txt').read_text(), __package__]"
    late_import_body = f"{log_run()}{WAIT_FOR_GO_FILE}import helper\nreturn {answer}"
    skills.write("a", late_import_body, files={"helper.py": "N = 1", "n.txt": "1"})
    runtime = skills.runtime()
    with ThreadPoolExecutor() as pool:
        running_call = pool.submit(runtime.call, "a")
        wait_until(skills.logged_runs)
        skills.write("a", "return 2", files={"helper.py": "N = 2", "n.txt": "2"})
        runtime.library.refresh()
        gc.collect()
        assert runtime.call("a").data == 2
        skills.create_go_file()
        *values, package = running_call.result().data
    assert values == [1, "1"]
    wait_until(  # `gc.collect()` is never None: it is there to collect garbage at each poll
        lambda: (
            gc.collect() is None or not [name for name in list(sys.modules) if name.startswith(f"{package}.")]
        )
    )


def test_reloading_under_concurrent_calls_fails_none(skills):
    skills.write("a", "return [0, 0]")
    runtime, stop = skills.runtime(), threading.Event()

    def keep_calling():
        return [runtime.call("a") for _ in iter(stop.is_set, True)]

    with ThreadPoolExecutor(6) as pool:
        futures = [pool.submit(keep_calling) for _ in range(6)]
        try:
            for number in range(1, 13):
                if number % 3:  # in place, one file after another
                    (skills.root / "a/handler.py").write_text("def handle(params")
                    skills.write(
                        "a",
                        f"import helper\nreturn [{number}, helper.N]",
                        files={"helper.py": f"N = {number}"},
                    )
                else:
                    (skills.root / "a/skill.yaml").unlink()
                    runtime.library.refresh()
                    skills.write("a", f"return [{number}, {number}]")
                wait_until(lambda number=number: runtime.call("a").data == [number, number])
        finally:
            stop.set()
        results = [result for future in futures for result in future.result()]
    assert len(results) > 100 and [result for result in results if not result.ok] == []
    assert len({tuple(result.data) for result in results}) > 6


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"handler.py": "def handle(:"}, "SyntaxError: invalid syntax (handler.py, line 1)"),
        ({"lazy.py": "\nreturn return"}, "(lazy.py, line 2)"),
        (
            {"handler.py": "\nimport absent"},
            "ModuleNotFoundError: No module named 'absent' (handler.py, line 2)",
        ),
        ({"handler.py": "raise SystemExit(3)"}, "SystemExit: 3"),
        ({"handler.py": "handle = 1"}, "no function `handle(params)`"),
        ({"handler.py": None}, "has no handler.py"),
        ({"skill.yaml": None}, "has no skill.yaml"),
        ({"skill.yaml": "risk: [1"}, "not valid YAML"),
    ],
)
def test_a_broken_skill_leaves_the_old_version_serving_and_says_why(skills, caplog, files, message):
    skills.write("a", "return 'old'")
    runtime = skills.runtime()
    for name, content in files.items():
        path = skills.root / "a" / name
        path.unlink() if content is None else path.write_text(content)
    runtime.library.refresh()
    for instance in (runtime, skills.runtime()):
        assert instance.call("a").data == "old"
        assert (
            message in instance.library.problems["a"]
            and "version 1 goes on serving" in instance.library.problems["a"]
        )
    assert message in caplog.text
    skills.write("a", "return 'new'", files={"lazy.py": ""})
    wait_until(lambda: runtime.call("a").data == "new" and not runtime.library.problems)


def test_what_cannot_be_read_is_not_taken_for_deleted(skills, monkeypatch):
    skills.write("team/a", "return 1")
    runtime, scandir = skills.runtime(), os.scandir

    def refusing_scandir(path):  # since root may read anything
        if str(path).endswith("team"):
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing_scandir)
    runtime.library.refresh()
    assert (
        runtime.call("a").ok and "team cannot be read: Permission denied" in runtime.library.problems["team"]
    )
    skills.root.rename(skills.root.with_name("away"))
    runtime.library.refresh()
    assert runtime.call("a").ok and "No such file" in runtime.library.problems[""]


def test_updates_to_one_skill_load_in_turn_and_hold_up_no_other(skills):
    skills.write("a", "return 0")
    runtime = skills.runtime()
    skills.write("a", "return 1", module_code=log_run("'first'") + WAIT_FOR_GO_FILE + log_run("'loaded'"))
    wait_until(skills.logged_runs)
    skills.write("a", "return 2", module_code=log_run("'second'"))
    skills.write("a-next", "return 3", module_code=log_run("'second'"), name="a", version="0.5")
    skills.write("b", "return 4")
    wait_until(lambda: runtime.call("b").ok)
    assert (skills.logged_runs(), runtime.call("a").data) == (["first"], 0)
    skills.create_go_file()
    wait_until(lambda: runtime.call("a").data == 2 and runtime.library.find("a", "0.5"))
    assert skills.logged_runs() == ["first", "loaded", "second", "second"]


def test_each_skill_has_its_own_modules(skills):
    imports = "import helper, lib.deep\nfrom . import helper as same\nfrom lib.deep import N as DEEP"
    for name in "ab":
        files = {
            "helper.py": f"N = {name!r}",
            "lib/deep.py": "from helper import N",
            "fixtures/json/x.txt": "",
        }
        skills.write(
            name, "return [helper.N, same is helper, lib.deep.N, DEEP]", module_code=imports, files=files
        )
    skills.write("c", "from ..a import helper")
    skills.write("d", "import a.helper")
    runtime = skills.runtime()
    assert [runtime.call(name).data for name in "abcd"] == [
        ["a", True, "a", "a"],
        ["b", True, "b", "b"],
        None,
        None,
    ]
    assert "helper" not in sys.modules


def test_versions_stand_side_by_side_and_a_copy_does_not_take_over(skills):
    for folder, version in {"a": "1.9", "a/next": "1.10", "a-rc": "1.10-rc1"}.items():
        skills.write(folder, f"return {version!r}", name="a", version=version)
    runtime = skills.runtime()
    assert runtime.call("a").data == "1.10" and runtime.library.find("a", "1.9")
    skills.write("0-copy", "return 'draft'", name="a", version="1.10")
    runtime.library.refresh()
    assert runtime.call("a").data == "1.10" and "both hold version 1.10 of a" in runtime.library.problems[""]
    shutil.move(skills.root / "0-copy", skills.root / "a/draft-copy")
    assert skills.runtime().call("a").data == "1.10"


def test_a_folder_with_too_many_files_is_refused_and_unused_copies_are_removed(
    skills, monkeypatch, state_dir
):
    monkeypatch.setattr(folders, "MAX_FILES", 2)
    skills.write("a", files={"x": ""})  # a third file, beside handler.py and skill.yaml
    skills.write("b")
    (skills.root / "b" / "loop").symlink_to(skills.root)
    (unused_copy := state_dir / "copies" / "old").mkdir(parents=True)
    os.utime(unused_copy, (0, time.time() - folders.REMOVE_UNUSED_AFTER_S - 1))
    library = skills.runtime().library
    assert library.names() == ["b"] and "may have 2 files" in library.problems["a"]
    assert len(list(unused_copy.parent.iterdir())) == 1 and not unused_copy.exists()
    with pytest.raises(NotADirectoryError, match="absent is not a folder"):
        Library(skills.root / "absent")


def test_skills_follow_a_git_repository_and_outlast_it(skills):
    def commit():
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init", "-b", "live"], ["add", "-A"], [*identity, "commit", "-m", "Change"]):
            subprocess.run(["git", *command], cwd=skills.root, check=True, capture_output=True)

    skills.write("a", "return 1")
    commit()
    source = Git(skills.root.as_uri(), "live", every_s=0.05)
    with Runtime(source) as runtime, Runtime(f"{source.url}#live") as url_runtime:
        assert (runtime.call("a").data, url_runtime.call("a").data) == (1, 1)
        shutil.rmtree(skills.root / "a")
        skills.write("b", "return 2")
        commit()
        wait_until(lambda: runtime.library.names() == url_runtime.library.names() == ["b"])
    shutil.rmtree(skills.root)
    with Runtime(source) as restarted_runtime:
        assert (
            restarted_runtime.call("b").data == 2
            and "cannot be fetched" in restarted_runtime.library.problems[""]
        )


def test_a_password_in_a_git_url_is_not_shown(start_fake_server, caplog):
    url = start_fake_server().url.replace("//", "//ann:hunter2@")
    with Library(f"{url}/skills.git") as library:
        assert "cannot be fetched" in library.problems[""] and "hunter2" not in caplog.text


def test_a_folder_that_is_renamed_serves_throughout(skills):
    skills.write("a-2", module_code=f"if (HERE / 'runs').exists(): time.sleep(0.2)\n{log_run()}", name="a")
    runtime = skills.runtime()
    (skills.root / "a-2").rename(skills.root / "a")
    while len(skills.logged_runs()) < 2:
        assert runtime.call("a").ok


def test_a_handler_may_import_the_module_that_makes_the_runtime(skills):
    skills.write("a", "return DB", module_code="from application import DB")
    application = "from skillops_sdk.runtime import Runtime\nDB = 'db'\nruntime = Runtime('skills')"
    (skills.root.parent / "application.py").write_text(application)
    process = run_python(
        "from application import runtime; print(runtime.call('a').data)", cwd=skills.root.parent
    )
    assert process.stdout == "db\n", process.stderr
