"""An active-set solver for one concept's hard-margin problem.

A constraint is a row and a rival value that the row's own value must beat. The solver works on
the dual, scaled so that the multipliers sum to 1: it looks for the shortest weights among the
convex combinations of constraints in which the biases cancel (for two values, the shortest
segment between the classes' convex hulls). That problem always has a solution, and the solution
is 0 just when the values are inseparable. The method is Wolfe's for the nearest point of a
polytope. It ends on the exact support vectors even where every row is one, as on an ideal grid,
which is where interior-point methods lose half their digits.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Array, Bool, Float, Int

from compjax.numerics.stacking import matmul

# All of these are relative to rows that lie within the unit ball.
SHORTEST_WEIGHTS = 1e-9
# A shortfall below this is not pursued, so it sets the thinnest margin that can be certified.
_ROUNDING = 3e-15
_NEGATIVE = -1e-12
# Keeps the curvature positive among nearly dependent constraints. Refinement removes its bias.
_RIDGE = 1e-14
_REFINEMENTS = 3


class Constraints(NamedTuple):
    """That each row's own value beats every other that the support has."""

    points: Float[Array, "rows dim"]
    own: Bool[Array, "rows values"]
    """Each row's value; none for a row outside the support."""

    @property
    def present(self) -> Bool[Array, " values"]:
        return jnp.any(self.own, axis=0)

    def leads(self, weights: Array, bias: Array) -> Float[Array, "rows values"]:
        """By how much each row's value beats each rival; infinity where nothing is required."""
        scores = matmul(self.points, weights.T) + bias[None, :]
        winner = jnp.sum(jnp.where(self.own, scores, 0), axis=1, keepdims=True)
        required = jnp.any(self.own, axis=1, keepdims=True) & ~self.own & self.present[None, :]
        return jnp.where(required, winner - scores, jnp.inf)


class ActiveSet(NamedTuple):
    """The constraints that hold with equality, in a fixed number of slots."""

    rows: Int[Array, " slots"]
    rivals: Int[Array, " slots"]
    filled: Bool[Array, " slots"]
    multipliers: Float[Array, " slots"]


class Stationary(NamedTuple):
    """The point where all active constraints have the same `lead`."""

    weights: Float[Array, "values dim"]
    bias: Float[Array, " values"]
    lead: Float[Array, ""]
    multipliers: Float[Array, " slots"]


class _Search(NamedTuple):
    active: ActiveSet
    point: Stationary
    """Of the active set before its last change."""
    steps: Int[Array, ""]
    changing: Bool[Array, ""]


def solve(
    constraints: Constraints, tolerance: Array, max_steps: Array
) -> tuple[ActiveSet, Stationary, Int[Array, ""]]:
    """The optimum's active set, its point, and the number of changes that led to it."""
    found = _search(jax.lax.stop_gradient(constraints), tolerance, max_steps)

    # The search has no derivative, so its last system is solved again. The value stays the one
    # that it checked: other rounding errors could violate a thin margin.
    def attach(checked: Array, again: Array) -> Array:
        return jnp.where(found.changing, again, checked + (again - jax.lax.stop_gradient(again)))

    point = jax.tree.map(attach, found.point, _solve_active(constraints, found.active))
    return found.active, point, found.steps


def _solve_active(constraints: Constraints, active: ActiveSet) -> Stationary:
    """Solve the KKT equations of an active set. Differentiable in the points."""
    points = constraints.points[active.rows]
    present = constraints.present
    slots = len(active.rows)
    values = len(present)
    filled = active.filled.astype(points.dtype)[:, None]
    rivals = jax.nn.one_hot(active.rivals, values, dtype=points.dtype)
    signs = (constraints.own[active.rows] - rivals) * filled

    gram = matmul(signs, signs.T) * matmul(points, points.T) + jnp.diag(1 - filled[:, 0] + _RIDGE)
    # No constraint sees a shift of all biases, or an absent value's bias: pin them to 0.
    pins = (jnp.outer(present, present) | jnp.diag(~present)).astype(points.dtype)
    system = jnp.block(
        [
            [gram, signs, -filled],
            [signs.T, -pins, jnp.zeros((values, 1))],
            [-filled.T, jnp.zeros((1, values + 1))],
        ]
    )
    # At a solution the residual is 0, so the matrix contributes nothing to the derivative.
    factors = lu_factor(jax.lax.stop_gradient(system))

    def combine(multipliers: Array) -> Array:
        return matmul(signs.T * multipliers[None, :], points)

    def refine(point: Stationary, _: None) -> tuple[Stationary, None]:
        # The weights are corrected and never rebuilt: short ones would cancel to noise.
        scores = matmul(points, point.weights.T) + point.bias[None, :]
        residual = jnp.concatenate(
            [
                jnp.sum(signs * scores, axis=1) - point.lead * filled[:, 0],
                matmul(point.multipliers, signs),
                1 - jnp.sum(point.multipliers, keepdims=True),
            ]
        )
        step = lu_solve(factors, -residual)
        change = Stationary(
            weights=combine(step[:slots]),
            bias=step[slots:-1],
            lead=step[-1],
            multipliers=step[:slots],
        )
        return jax.tree.map(jnp.add, point, change), None

    first = active.multipliers
    start = Stationary(combine(first), jnp.zeros(values), jnp.zeros(()), first)
    refined, _ = jax.lax.scan(refine, start, length=_REFINEMENTS)
    return refined


def _search(constraints: Constraints, tolerance: Array, max_steps: Array) -> _Search:
    """Add or drop one constraint at a time, until none is violated."""

    def step(state: _Search) -> _Search:
        active = state.active
        target = _solve_active(constraints, active)

        # Where a multiplier would turn negative, go as far as it stays at 0, and drop it.
        blocking = active.filled & (target.multipliers < _NEGATIVE)
        fall = active.multipliers - target.multipliers
        reach = jnp.where(blocking, active.multipliers / jnp.where(blocking, fall, 1), 1)
        blocker = jnp.argmin(reach)
        blocked = jnp.any(blocking)
        multipliers = jnp.maximum(active.multipliers - reach[blocker] * fall, 0)

        # Otherwise take in the constraint that is violated most.
        leads = constraints.leads(target.weights, target.bias)
        row, rival = jnp.divmod(jnp.argmin(leads), leads.shape[1])
        length = jnp.linalg.norm(target.weights)
        slack = jnp.maximum(tolerance * target.lead, _ROUNDING * length)
        violated = (leads[row, rival] < target.lead - slack) & (length > SHORTEST_WEIGHTS)
        adding = violated & ~blocked & ~jnp.all(active.filled)

        slots = jnp.arange(len(active.rows))
        added = adding & (slots == jnp.argmin(active.filled))
        dropped = blocked & (slots == blocker)
        filled = (active.filled | added) & ~dropped
        changed = ActiveSet(
            jnp.where(added, row, active.rows),
            jnp.where(added, rival, active.rivals),
            filled,
            jnp.where(filled, multipliers, 0),
        )
        return _Search(changed, target, state.steps + (adding | blocked), adding | blocked)

    ring = _ring(constraints)
    values = constraints.own.shape[1]
    weights = jnp.zeros((values, constraints.points.shape[1]))
    nothing = Stationary(weights, jnp.zeros(values), jnp.zeros(()), ring.multipliers)
    first = _Search(ring, nothing, jnp.zeros((), jnp.int32), jnp.sum(constraints.present) > 1)
    return jax.lax.while_loop(lambda s: s.changing & (s.steps < max_steps), step, first)


def _ring(constraints: Constraints) -> ActiveSet:
    """A start in which the biases cancel: one row of each value, against the next value."""
    rows, dim = constraints.points.shape
    values = constraints.own.shape[1]
    # Active constraints stay affinely independent, which bounds their number.
    slots = jnp.arange(max(values, min(rows * (values - 1), (values - 1) * (dim + 1) + 1)))
    count = jnp.maximum(jnp.sum(constraints.present), 1)
    order = jnp.argsort(~constraints.present)
    return ActiveSet(
        rows=jnp.argmax(constraints.own, axis=0)[order[slots % count]],
        rivals=order[(slots + 1) % count],
        filled=slots < count,
        multipliers=jnp.where(slots < count, 1 / count, 0.0).astype(constraints.points.dtype),
    )
