"""The shapes that a sweep gets on each kind of device."""

import os

import pytest

from compjax.sweep.plan import narrowed
from compjax.sweep.sizing import make_plan
from compjax.sweep.workload import Workload

DEMO = Workload(5400, 384, (6, 3, 4, 3, 5, 5), 540, 10_000, 4)
PLENTY = 4 * 10**10


def plan_on(platform, work=DEMO, budget=PLENTY, **options):
    return make_plan(work, platform=platform, budget=budget, **options)


def test_the_batch_width_is_the_devices():
    assert plan_on("cpu").batch == 1
    assert plan_on("gpu").batch >= 256


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("count", [1, 3, 8])
@pytest.mark.parametrize("budget", [4 * 10**7, 10**9])
def test_plans_keep_to_the_budget_and_fill_every_device(platform, count, budget):
    plan = plan_on(platform, budget=budget, devices=count)
    assert plan.bytes_needed <= budget
    assert plan.chunk % (count * plan.batch) == 0
    assert plan.support_rows >= DEMO.support_rows


def test_memory_does_not_depend_on_the_number_of_supports():
    assert plan_on("cpu", DEMO._replace(supports=10**7)) == plan_on("cpu")


def test_large_supports_of_a_learner_that_can_share_rows_are_masked():
    language = Workload(4000, 4096, (2, 2), 2000, 1000, 4, shares_rows=True)
    plan = plan_on("cpu", language)
    assert plan.masked_batch > 1
    assert plan.chunk % plan.masked_batch == 0
    assert narrowed(plan).chunk % narrowed(plan).masked_batch == 0
    assert not plan_on("cpu", language._replace(shares_rows=False)).masked_batch
    assert not plan_on("cpu", DEMO._replace(shares_rows=True)).masked_batch


def test_small_data_are_masked_unless_the_idle_rows_of_many_supports_cost_more():
    small = Workload(200, 64, (4, 3, 2), 40, 1000, 4, shares_rows=True)
    assert plan_on("cpu", small).masked_batch
    assert not plan_on("cpu", small._replace(supports=10**5)).masked_batch


def test_only_brief_fits_on_a_cpu_are_compiled_quickly():
    few = DEMO._replace(supports=2)
    assert plan_on("cpu", few).fits_briefly
    assert not plan_on("cpu").fits_briefly
    assert not plan_on("gpu", few).fits_briefly
    assert not plan_on("cpu", few._replace(rows=10**6, support_rows=10**6)).fits_briefly


def test_where_supports_need_only_their_pair_it_is_the_others_that_count_as_brief_or_not():
    in_pairs = plan_on("cpu", DEMO._replace(whole_supports=32))
    assert in_pairs.skips_unscored
    assert in_pairs.fits_briefly
    assert not plan_on("cpu", DEMO._replace(whole_supports=5000)).fits_briefly
    assert not plan_on("cpu").skips_unscored


def test_few_supports_fill_an_accelerators_usual_chunk_only_if_that_is_cheap():
    few = DEMO._replace(supports=16)
    assert plan_on("gpu", few).chunk == plan_on("gpu").chunk
    assert plan_on("gpu", few._replace(rows=200_000, support_rows=20_000)).chunk == 16


def test_large_features_are_not_copied_to_pad_them():
    plan = plan_on("cpu", DEMO._replace(rows=180_001))
    assert (plan.rows, plan.pads_columns) == (180_001, False)


def test_ridge_and_the_totals_of_other_hosts_count_in_the_budget():
    alone = plan_on("gpu").bytes_needed
    assert plan_on("gpu", DEMO._replace(targets=2)).bytes_needed > alone + 512 * 8 * 384**2
    assert plan_on("gpu", hosts=16).bytes_needed > alone + 16 * 8 * 5 * 26 * 5400


def test_many_cores_gather_at_most_half_of_large_features_unless_memory_is_given(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    large = DEMO._replace(rows=10**6, support_rows=10**5)
    assert plan_on("cpu", large, budget=10**12, frugal=True).workers == 5
    assert plan_on("cpu", large, budget=10**12).workers == 16
    assert plan_on("cpu", frugal=True).workers == 16
