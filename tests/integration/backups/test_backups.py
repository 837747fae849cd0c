"""A backup round-trips, also from embedded to services and back, and while spans arrive."""

import json
import zipfile

import pytest

from benchmarks import stored
from skillops.backups import archive as backup_archive
from skillops.core.errors import InvalidRequest
from tests import upgrades
from tests.support.deployment import Deployment
from tests.support.load import Load
from tests.support.server import Api, Server

pytestmark = pytest.mark.slow


def records(path):
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.startswith("records/")]
        return {name: [json.loads(line) for line in archive.read(name).splitlines()] for name in names}


def test_from_embedded_to_services_and_back(tmp_path):
    token, answers = upgrades.unpack(upgrades.FOLDER / "844657a.tar.xz", tmp_path / "laptop")
    first, again, last = (tmp_path / f"{name}.zip" for name in ("备份 1", "again", "last"))
    laptop = Server(tmp_path / "laptop")
    assert "an earlier release's" in laptop.run("backup", first, check=False).stderr
    with laptop:
        pass  # which migrates it
    laptop.run("backup", first)
    assert first.stat().st_mode & 0o777 == 0o600

    def restore(deployment):
        deployment.run("restore", first)
        deployment.run("backup", again)

    with Deployment(tmp_path / "company", webs=1, workers=1, before=restore) as deployment:
        assert records(again) == records(first)
        assert upgrades.changes(Api(deployment.url, token), answers) == []
        api = deployment.api()  # new rows, after those with restored ids
        api.wait_until_stored()
        assert [len(api.read(f"traces/{name}")["calls"]) for name in ("waiting", "parked")] == [1, 1]
        deployment.run("backup", last)

    assert "--replace" in laptop.run("restore", last, check=False).stderr
    laptop.run("restore", last, "--replace")
    with laptop:
        assert upgrades.changes(Api(laptop.url, token), answers) == []
        assert Api(laptop.url, api.token).read("traces/parked")["span_count"] == 1


def test_a_backup_under_load_holds_what_was_acknowledged_and_agrees_with_itself(tmp_path):
    with Server(tmp_path / "old") as old:
        api = old.api()
        with Load([old.url], api.token) as load:
            load.wait_for(200)
            acknowledged = 50 * load.answers.count(200)
            old.run("backup", tmp_path / "backup.zip")
    new = Server(tmp_path / "new")
    new.run("restore", tmp_path / "backup.zip")
    with new:
        Api(new.url, api.token).wait_until_stored()
        [(spans, calls)] = new.sql("SELECT count(), countIf(kind = 'skill') FROM spans FINAL")
        assert spans >= acknowledged
        assert new.sql("SELECT count() FROM calls FINAL WHERE NOT deleted") == [(calls,)]
        stored.verify_rollups(new)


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
