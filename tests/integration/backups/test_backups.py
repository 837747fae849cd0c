"""A backup can be restored, also between embedded stores and services, and can be made while spans arrive.

844657a.tar.xz is an earlier release's data folder, with the API's answers at that time. `upgrades.changes`
lists the answers that differ now. Its queue holds two traces, "waiting" and "parked".
"""

import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import stored
from skillops.backups import archive as backup_archive
from skillops.core.errors import InvalidRequest
from tests import upgrades
from tests.support.deployment import Deployment
from tests.support.load import Load
from tests.support.server import Api, Server

pytestmark = pytest.mark.slow


def relational_rows(path):
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.startswith("records/")]
        return {name: [json.loads(line) for line in archive.read(name).splitlines()] for name in names}


def claim_key(api, key, holder):
    numbers = {"holder": holder, "key_digest": key, "user_digest": 0, "params_digest": 0}
    claim = {name: f"{number:064x}" for name, number in numbers.items()} | {"due_in_s": 3600}
    return api.post("/api/v1/idempotency-keys", json={"claim": claim, "reports": []}).json()["answer"]


def test_from_embedded_to_services_and_back(tmp_path):
    token, recorded_answers = upgrades.unpack(upgrades.FOLDER / "844657a.tar.xz", tmp_path / "laptop")
    laptop_backup, repeated_backup, services_backup = (
        tmp_path / f"{name}.zip" for name in ("备份 1", "again", "last")
    )
    laptop = Server(tmp_path / "laptop")
    assert "an earlier release's" in laptop.run("backup", laptop_backup, check=False).stderr
    with laptop:
        pass  # starting the server migrates the data
    laptop.run("backup", laptop_backup)
    assert laptop_backup.stat().st_mode & 0o777 == 0o600

    def restore(deployment):
        deployment.run("restore", laptop_backup)
        deployment.run("backup", repeated_backup)

    with Deployment(tmp_path / "company", webs=1, workers=1, before=restore) as deployment:
        assert relational_rows(repeated_backup) == relational_rows(laptop_backup)
        assert upgrades.changes(Api(deployment.url, token), recorded_answers) == []
        api = deployment.api()  # creates rows, whose ids must not collide with restored ones
        api.wait_until_stored()
        assert [len(api.read(f"traces/{name}")["calls"]) for name in ("waiting", "parked")] == [1, 1]
        with ThreadPoolExecutor(4) as replicas:  # of which PostgreSQL's locks let one have each key
            for key in range(8):
                answers = replicas.map(claim_key, [api] * 4, [key] * 4, range(4))
                assert sorted(answers) == ["granted", "running", "running", "running"]
        deployment.run("backup", services_backup)

    assert "--replace" in laptop.run("restore", services_backup, check=False).stderr
    laptop.run("restore", services_backup, "--replace")
    with laptop:
        assert upgrades.changes(Api(laptop.url, token), recorded_answers) == []
        assert Api(laptop.url, api.token).read("traces/parked")["span_count"] == 1
        assert claim_key(Api(laptop.url, api.token), key=0, holder=9) == "running"


def test_a_backup_under_load_holds_what_was_acknowledged_and_is_consistent(tmp_path):
    with Server(tmp_path / "old") as source_server:
        api = source_server.api()
        with Load([source_server.url], api.token) as load:
            load.wait_for(status=200)
            acknowledged_spans = 50 * load.answers.count(200)  # each request holds 50 spans
            source_server.run("backup", tmp_path / "backup.zip")
    restored_server = Server(tmp_path / "new")
    restored_server.run("restore", tmp_path / "backup.zip")
    with restored_server:
        Api(restored_server.url, api.token).wait_until_stored()
        [(spans, calls)] = restored_server.sql("SELECT count(), countIf(kind = 'skill') FROM spans FINAL")
        assert spans >= acknowledged_spans
        assert restored_server.sql("SELECT count() FROM calls FINAL WHERE NOT deleted") == [(calls,)]
        stored.verify_rollups(restored_server)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (None, "cannot read"),
        ({"notes.txt": "x"}, "is no backup"),
        ({"manifest.json": '{"format": 2}'}, "newer SkillOps"),
        ({"manifest.json": '{"format": 1, "clickhouse_migrations": ["9999_x"]}'}, "newer SkillOps"),
        ({"manifest.json": "{}", "queue/1/0-1": "spoiled"}, "queue/1/0-1 fails its checksum"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_touched(tmp_path, settings, members, message):
    settings.DATA_DIR, path = tmp_path / "data", tmp_path / "backup.zip"
    if members:
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in members.items():
                archive.writestr(name, text)
        path.write_bytes(path.read_bytes().replace(b"spoiled", b"SPOILED"))
    with pytest.raises(InvalidRequest, match=message):
        backup_archive.restore(path, replace=True)
    assert not settings.DATA_DIR.exists()
