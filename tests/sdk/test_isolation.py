"""Skills that run in their own environment and processes."""

import gc
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from skillops_sdk import Caller
from tests.support.server import is_running, wait_until

pytestmark = pytest.mark.slow

HANDLER = """
print("noise on standard output")
match params["do"]:
    case "look":
        import importlib.util, tiny
        with external(), model_call("gpt-4o-mini") as model:
            model.usage(5, 1)
        inner = call_skill("inner", {"n": "7"})
        return [tiny.VERSION, bool(importlib.util.find_spec("pytest")), caller().user_id, inner.data]
    case "meet":
        (HERE / str(os.getpid())).touch()
        while len(list(HERE.glob("[0-9]*"))) < 2: time.sleep(0.01)
    case "refuse": raise SkillError("OUT_OF_STOCK", "缺货")
    case "raise": 1 / 0
    case "exit": os._exit(9)
    case "hang": time.sleep(60)
return os.getpid()
"""


def test_a_skill_with_requirements_has_its_own_environment_and_processes(skills, backend):
    requirements = {"requirements.txt": "--no-index\n./tiny-1.0-py3-none-any.whl\n"}
    skills.write("own", HANDLER, files=requirements, fallback=False)
    with zipfile.ZipFile(skills.root / "own" / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "VERSION = '1.0'")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr(
            "tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    skills.write("inner", "return [params['n'], caller().user_id]", parameters={"n": "integer"})
    runtime = skills.runtime()
    assert runtime.library.problems == {}

    def do(what, **options):
        return runtime.call("own", {"do": what}, caller=Caller("ann"), **options)

    assert do("look").data == ["1.0", False, "ann", [7, "ann"]]
    _, own, model, inner = backend.spans()
    assert model["parent_span_id"] == inner["parent_span_id"] == own["span_id"] and own["external_ms"] > 0
    assert (model["trace_id"], model["usage"]["input_tokens"]) == (own["trace_id"], 5)

    with ThreadPoolExecutor() as pool:
        pids = {result.data for result in pool.map(do, ["meet", "meet"])}
    assert len(pids - {os.getpid(), None}) == 2
    assert (do("refuse").error_class, do("refuse").user_message) == ("business", "缺货")
    assert [do("raise").error_code, do("exit").error_code] == ["INTERNAL_ERROR"] * 2
    said = [call["error_message"] for call in backend.calls()[-2:]]
    assert said[0].startswith("ZeroDivisionError: division by zero (handler.py") and "status 9" in said[1]
    # On a busy machine a call may run out of time before it has begun, and then kills nothing.
    wait_until(
        lambda: do("hang", timeout_s=0.2).error_code == "TIMEOUT" and not any(map(psutil.pid_exists, pids))
    )

    serving = psutil.Process(do("").data)
    skills.write("own", "return 2", before="import absent")
    runtime.library.refresh()
    assert "No module named 'absent'" in runtime.library.problems["own"] and do("").data == serving.pid
    skills.write("own", "await asyncio.sleep(0)\nreturn 2", is_async=True)
    runtime.library.refresh()
    assert do("").data == 2
    wait_until(lambda: gc.collect() is None or not is_running(serving))

    slow = "time.sleep(0.4)"  # longer than the timeout
    skills.write("own", "if params['do']: os._exit(1)", before=slow, timeout=300, idempotency="none")
    runtime.library.refresh()
    wait_until(lambda: do("exit").error_code == "OUTCOME_UNKNOWN")
    wait_until(lambda: do("").ok, pause=0.2)
