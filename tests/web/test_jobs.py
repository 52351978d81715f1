"""The job manager, with real threads."""

import threading

import pytest

from eigenlens.errors import InputError
from eigenlens.results import Progress
from eigenlens.web.jobs import JobKind, JobManager

TIMEOUT_SECONDS = 60


@pytest.fixture
def jobs():
    yield (manager := JobManager())
    manager.shut_down()


def test_jobs_of_one_kind_run_in_order_without_blocking_another_kind(jobs):
    release, events = threading.Event(), []
    jobs.enqueue_job(JobKind.INDEX, "First", lambda job: release.wait(TIMEOUT_SECONDS) and events.append("first"))
    jobs.enqueue_job(JobKind.INDEX, "Second", lambda job: events.append("second"))
    jobs.start_if_idle(JobKind.INDEX, "Ignored", lambda job: events.append("ignored"))
    jobs.start_if_idle(JobKind.DUPLICATES, "Other", lambda job: events.append("other"))
    jobs.wait_until_idle(JobKind.DUPLICATES, TIMEOUT_SECONDS)
    assert (events, jobs.get_status(JobKind.INDEX)["stage"]) == (["other"], "First")
    release.set()
    jobs.wait_until_idle(JobKind.INDEX, TIMEOUT_SECONDS)
    assert (events, jobs.get_status(JobKind.INDEX)["running"]) == (["other", "first", "second"], False)


@pytest.mark.parametrize("error_type", [InputError, KeyboardInterrupt])
def test_error_is_reported_until_the_next_job_starts(jobs, error_type):
    def raise_error(job):
        raise error_type("disk is full")

    messages = []
    jobs.enqueue_job(JobKind.INDEX, "Failing", raise_error, messages.append)
    jobs.wait_until_idle(JobKind.INDEX, TIMEOUT_SECONDS)
    assert [jobs.get_status(JobKind.INDEX)["error"]] == messages == ["disk is full"]
    jobs.start_if_idle(JobKind.INDEX, "Retrying", lambda job: messages.append("retried"))
    jobs.wait_until_idle(JobKind.INDEX, TIMEOUT_SECONDS)
    assert (jobs.get_error(JobKind.INDEX), messages[-1]) == (None, "retried")


def test_shut_down_cancels_the_running_job_and_discards_the_rest(jobs):
    started, events = threading.Event(), []

    def report_until_cancelled(job):
        job.set_progress_or_cancel(Progress("Working", 1, 2))
        started.set()
        job.stop_event.wait(TIMEOUT_SECONDS)
        job.set_progress_or_cancel(Progress("Working", 2, 2))
        events.append("not cancelled")

    jobs.enqueue_job(JobKind.INDEX, "Starting", report_until_cancelled)
    jobs.enqueue_job(JobKind.INDEX, "Queued", lambda job: events.append("queued"))
    assert started.wait(TIMEOUT_SECONDS) and jobs.get_progress(JobKind.INDEX) == Progress("Working", 1, 2)
    jobs.shut_down()
    jobs.enqueue_job(JobKind.INDEX, "Late", lambda job: events.append("late"))
    assert (events, jobs.get_running_job(JobKind.INDEX), jobs.get_error(JobKind.INDEX)) == ([], None, None)
