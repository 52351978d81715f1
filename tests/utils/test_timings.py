from itertools import count
from types import SimpleNamespace

from eigenlens.utils import timings
from eigenlens.utils.timings import collect_stage_timings, measure_stage


def test_nested_stages_and_waits_are_not_counted_twice(monkeypatch):
    monkeypatch.setattr(timings, "time", SimpleNamespace(perf_counter=count().__next__))
    with collect_stage_timings() as seconds, measure_stage("outer"):
        with measure_stage("inner"), measure_stage(None):
            pass
        with measure_stage("inner"):
            pass
    assert seconds == {"outer": 3, "inner": 3}
