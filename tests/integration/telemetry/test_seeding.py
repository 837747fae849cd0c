"""The script with which the benchmarks roll up the traffic that they seed. No linter sees inside it."""

from benchmarks import seeding
from skillops.core.times import HOUR, to_us
from skillops.storage.clickhouse import client
from skillops.telemetry import writer
from skillops.telemetry.rows import Call
from tests.support.members import T0


def test_the_seeding_script_rolls_up_calls_that_were_inserted_directly(admin):
    project, hour = admin.project, to_us(T0) // HOUR
    writer.write(project.id, [Call("t1", "s1", to_us(T0), skill="weather")])

    exec(seeding.REBUILD_ROLLUPS.format(project=project.name, first=hour, last=hour))

    sql = "SELECT cell.skill, cell.calls FROM skill_hours FINAL WHERE project = %(project)s"
    assert client.select(project.id, sql) == [(["weather"], [1])]
