"""How much memory a plan needs."""

from compjax.sweep.plan import Plan
from compjax.sweep.workload import Workload

# The most numbers that a fit keeps for each row, beside its features and logits.
_CURVATURE = 1024


def with_bytes(plan: Plan, work: Workload, hosts: int) -> Plan:
    """Fill in the memory that a plan's shapes need."""
    rows, dim = plan.rows, work.dim
    values, concepts = sum(work.sizes), len(work.sizes)
    supports = plan.chunk // plan.devices
    row_totals = rows * (6 * values + 6 * concepts + 2 + 6 * work.targets)

    curvature = _CURVATURE if dim >= _CURVATURE else _CURVATURE // 4
    solver = values * (12 * dim + 4 * curvature)
    if plan.masked_batch:
        fitted_rows = rows
        fitting = rows * (2 * dim + curvature) + plan.masked_batch * (12 * rows * values + solver)
    else:
        fitted_rows = plan.support_rows
        fitting = plan.batch * (
            fitted_rows * (3 * dim + 12 * values + curvature) + 3 * rows + solver
        )
    # Ridge runs in turn with the learner, in float64, and factorises a square of the shorter side.
    side = min(plan.support_rows, dim)
    ridge_bytes = 8 * plan.batch * 3 * (plan.support_rows * dim + side**2) if work.targets else 0
    fitting_bytes = max(fitting * work.number_bytes, ridge_bytes)

    models = 2 * (values + work.targets) * dim
    jobs = fitted_rows * (concepts + 2)
    passing = rows * (work.sizes.count(2) + concepts + 1)
    scoring = 8 * (values + 2 * work.targets) * plan.block_rows
    chunk = supports * (2 * (models + jobs + passing) + scoring) + 3 * row_totals

    # Totals are in float64, and each host holds those of all others while they are gathered.
    totals_bytes = 8 * row_totals * (1 if hosts == 1 else 2 + hosts)
    return plan._replace(
        shared_bytes=rows * dim * work.number_bytes + totals_bytes,
        worker_bytes=chunk * work.number_bytes + fitting_bytes,
    )
