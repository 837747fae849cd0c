"""Skills that run in their own environment and processes.

`skills.write(name, body, **yaml_keys)` writes a skill; by default it is read-only, low-risk and version 1,
and returns its params. `HERE` is a folder that handlers share.
"""

import gc
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from skillops_sdk import Caller
from tests.support.server import is_running, wait_until

pytestmark = pytest.mark.slow

HANDLER_BODY = """
print("noise on standard output")
match params["do"]:
    case "look":
        import importlib.util, tiny
        with external(), model_call("gpt-4o-mini") as model:
            model.usage(5, 1)
        inner = call_skill("inner", {"n": "7"})
        return [tiny.VERSION, bool(importlib.util.find_spec("pytest")), caller().user_id, inner.data]
    case "meet":  # ends only once two processes are running it at once
        (HERE / str(os.getpid())).touch()
        while len(list(HERE.glob("[0-9]*"))) < 2: time.sleep(0.01)
    case "refuse": raise SkillError("OUT_OF_STOCK", "缺货")
    case "raise": 1 / 0
    case "exit": os._exit(9)
    case "hang": time.sleep(60)
return os.getpid()
"""


def test_a_skill_with_requirements_has_its_own_environment_and_processes(skills, fake_server):
    requirements = {"requirements.txt": "--no-index\n./tiny-1.0-py3-none-any.whl\n"}
    skills.write("isolated", HANDLER_BODY, files=requirements, fallback=False)
    with zipfile.ZipFile(skills.root / "isolated" / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "VERSION = '1.0'")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr(
            "tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    skills.write("inner", "return [params['n'], caller().user_id]", parameters={"n": "integer"})
    runtime = skills.runtime()
    assert runtime.library.problems == {}

    def call_isolated(action, **options):
        return runtime.call("isolated", {"do": action}, caller=Caller("ann"), **options)

    assert call_isolated("look").data == ["1.0", False, "ann", [7, "ann"]]
    _, isolated_call, model, inner = fake_server.spans()
    assert (
        model["parent_span_id"] == inner["parent_span_id"] == isolated_call["span_id"]
        and isolated_call["external_ms"] > 0
    )
    assert (model["trace_id"], model["usage"]["input_tokens"]) == (isolated_call["trace_id"], 5)

    with ThreadPoolExecutor() as pool:
        pids = {result.data for result in pool.map(call_isolated, ["meet", "meet"])}
    assert len(pids - {os.getpid(), None}) == 2
    assert (call_isolated("refuse").error_class, call_isolated("refuse").user_message) == ("business", "缺货")
    assert [call_isolated("raise").error_code, call_isolated("exit").error_code] == ["INTERNAL_ERROR"] * 2
    messages = [call["error_message"] for call in fake_server.calls()[-2:]]
    assert (
        messages[0].startswith("ZeroDivisionError: division by zero (handler.py")
        and "status 9" in messages[1]
    )
    # On a busy machine a call may run out of time before it has begun, and then kills nothing.
    wait_until(
        lambda: (
            call_isolated("hang", timeout_s=0.2).error_code == "TIMEOUT"
            and not any(map(psutil.pid_exists, pids))
        )
    )

    serving_process = psutil.Process(call_isolated("").data)
    skills.write("isolated", "return 2", module_code="import absent")
    runtime.library.refresh()
    assert (
        "No module named 'absent'" in runtime.library.problems["isolated"]
        and call_isolated("").data == serving_process.pid
    )
    skills.write("isolated", "await asyncio.sleep(0)\nreturn 2", is_async=True)
    runtime.library.refresh()
    assert call_isolated("").data == 2
    wait_until(lambda: gc.collect() is None or not is_running(serving_process))  # collects at each poll

    slow_import = "time.sleep(0.4)"  # longer than the timeout
    skills.write(
        "isolated", "if params['do']: os._exit(1)", module_code=slow_import, timeout=300, idempotency="none"
    )
    runtime.library.refresh()
    wait_until(lambda: call_isolated("exit").error_code == "OUTCOME_UNKNOWN")
    wait_until(lambda: call_isolated("").ok, pause=0.2)
