"""Record a data folder and its backup as a commit writes them: `python -m tests.upgrades COMMIT`."""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.server import Server
from tests.upgrades import FOLDER, read

# Routes whose answers don't depend on the date, except for when an alert rule was last checked, and how.
ROUTES = (
    "metrics/skills lineage costs/models calls findings suspects verdicts cases evals prices groups members"
    " rollouts changes alert-rules"
)
# Leaves one parked and one waiting batch in the queue, for the upgrade to read.
FILL_QUEUE_CODE = """
from ingest.receive import batches
from skillops.accounts import projects
from skillops.storage import queue
from skillops.telemetry.spans import Span
project = projects.named("default").id
batches.enqueue(project, [Span("parked", "1", 1_767_225_600_000_000, name="天气")])
with queue.get().consumer() as consumer:
    consumer.park(consumer.take(max_spans=1, max_bytes=1)[0].id, "an old fault")
batches.enqueue(project, [Span("waiting", "1", 1_767_225_600_000_000, name="天气")])
"""


def record(commit, work_dir):
    (work_dir / "code").mkdir()
    code = subprocess.run(["git", "archive", commit], check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", work_dir / "code"], input=code, check=True)
    env = {"PYTHONPATH": str(work_dir / "code"), "SKILLOPS_DEMO_TRACES": "300"}
    with Server(work_dir, "--demo", env=env) as server:
        server.wait_for_output("demo is ready", timeout=600)
        api = server.api("Demo shop")
        api.wait_until_stored()
        routes = ROUTES.split()
        routes += [f"traces/{call['trace_id']}" for call in api.read("calls", limit=5)["results"]]
        routes += [f"skills/{skill['name']}/versions" for skill in api.read("skills")["results"]]
        answers = {route: read(api, route) for route in routes}
    server.shell(FILL_QUEUE_CODE)
    (work_dir / "answers.json").write_text(json.dumps({"token": api.token, "answers": answers}))
    with tarfile.open(FOLDER / f"{commit}.tar.xz", "w:xz") as tar:
        for name in ("answers.json", "data"):
            tar.add(work_dir / name, name)
    server.run("backup", work_dir / "backup.zip")
    shutil.copyfile(work_dir / "backup.zip", FOLDER / f"{commit}.zip")


with tempfile.TemporaryDirectory() as folder:
    record(sys.argv[1], Path(folder))
