"""The base of background jobs, seen through scans and reprocessing jobs."""

from datetime import timedelta

import pytest

from skillops.core import jobs
from skillops.core.errors import QueryTooHeavy, Unavailable
from skillops.quality.suspects.models import Scan


@pytest.fixture
def scan(admin):
    return admin.project.scans.create(start_us=0, end_us=1)


def test_of_two_workers_that_read_a_job_only_one_claims_it(scan):
    same_scan = Scan.objects.get()
    assert (scan.claim(), same_scan.claim(), Scan.objects.get().attempts) == (True, False, 1)


def test_a_job_that_was_requested_again_or_finished_is_left_alone(scan):
    Scan.objects.update(requested_at=scan.requested_at + timedelta(seconds=1))
    assert not scan.fail("stale")
    scan.refresh_from_db()
    assert (scan.fail("first"), scan.fail("second")) == (True, False)
    assert Scan.objects.values_list("state", "error").get() == ("failed", "first")


@pytest.mark.parametrize(("error", "attempts"), [(Unavailable, 0), (QueryTooHeavy, 1), (ValueError, 1)])
def test_only_an_outage_refunds_the_attempt(scan, error, attempts):
    scan.claim()
    with pytest.raises(error), scan.refund_on_outage():
        raise error
    assert Scan.objects.get().attempts == attempts


def test_pending_adds_up_the_projects_unfinished_jobs_that_someone_asked_for(scan, admin, make_project):
    admin.project.scans.create(start_us=0, end_us=2, automatic=True)  # nobody asked for it
    admin.project.resettlements.create()  # a reprocessing job
    make_project().resettlements.create()
    assert jobs.count_pending(admin.project.id) == 2
    scan.finish(state=Scan.State.DONE)
    assert jobs.count_pending(admin.project.id) == 1
