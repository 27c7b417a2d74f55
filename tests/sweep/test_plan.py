from types import SimpleNamespace

import pytest

from compjax.sweep.plan import Workload, make_plan

DEMO = Workload(5400, 384, (6, 3, 4, 3, 5, 5), 540, 10_000, 4)


def devices(platform, count=1):
    return [SimpleNamespace(platform=platform, memory_stats=lambda: {"bytes_limit": 8e10})] * count


def test_the_batch_width_is_the_devices():
    assert make_plan(DEMO, devices("cpu")).batch == 1
    assert make_plan(DEMO, devices("gpu")).batch >= 256


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("count", [1, 3, 8])
@pytest.mark.parametrize("budget", [3 * 10**7, 10**9])
def test_plans_keep_to_the_budget_and_fill_every_device(platform, count, budget):
    plan = make_plan(DEMO, devices(platform, count), budget=budget)
    assert plan.bytes_needed <= budget
    assert plan.chunk % (count * plan.batch) == 0
    assert plan.support_rows >= DEMO.support_rows


def test_memory_does_not_depend_on_the_number_of_supports():
    assert make_plan(DEMO._replace(supports=10**7), devices("cpu")) == make_plan(
        DEMO, devices("cpu")
    )
