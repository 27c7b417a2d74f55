from types import SimpleNamespace

import jax
import pytest

from compjax.sweep.plan import Workload, make_plan, narrowed

DEMO = Workload(5400, 384, (6, 3, 4, 3, 5, 5), 540, 10_000, 4)


def devices(platform, count=1):
    return [SimpleNamespace(platform=platform, memory_stats=lambda: {"bytes_limit": 8e10})] * count


def test_the_batch_width_is_the_devices():
    assert make_plan(DEMO, devices("cpu")).batch == 1
    assert make_plan(DEMO, devices("gpu")).batch >= 256


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("count", [1, 3, 8])
@pytest.mark.parametrize("budget", [4 * 10**7, 10**9])
def test_plans_keep_to_the_budget_and_fill_every_device(platform, count, budget):
    plan = make_plan(DEMO, devices(platform, count), budget=budget)
    assert plan.bytes_needed <= budget
    assert plan.chunk % (count * plan.batch) == 0
    assert plan.support_rows >= DEMO.support_rows


def test_memory_does_not_depend_on_the_number_of_supports():
    assert make_plan(DEMO._replace(supports=10**7), devices("cpu")) == make_plan(
        DEMO, devices("cpu")
    )


def test_only_large_supports_of_a_learner_that_can_share_rows_are_masked():
    language = Workload(4000, 4096, (2, 2), 2000, 1000, 4, shares_rows=True)
    plan = make_plan(language, devices("cpu"), budget=10**10)
    assert plan.sharing > 1
    assert plan.chunk % plan.sharing == 0
    assert narrowed(plan).chunk % narrowed(plan).sharing == 0
    assert not make_plan(language._replace(shares_rows=False), devices("cpu")).sharing
    assert not make_plan(DEMO._replace(shares_rows=True), devices("cpu")).sharing


def test_ridge_and_the_totals_of_other_hosts_count_in_the_budget(monkeypatch):
    def needed(work):
        return make_plan(work, devices("gpu")).bytes_needed

    alone = needed(DEMO)
    assert needed(DEMO._replace(targets=2)) > alone + 512 * 8 * 384**2
    monkeypatch.setattr(jax, "process_count", lambda: 16)
    assert needed(DEMO) > alone + 16 * 8 * 5 * 26 * 5400
