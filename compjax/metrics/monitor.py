"""The geometry of many batches, from running sums that a training step can carry."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from compjax.arrays import ArrayLike, Numbers, floats, like_numpy, namespace, safe_divide, traced
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.factors import Factors, centre_within_concepts, one_hot_design
from compjax.metrics.geometry import orthogonality
from compjax.numerics.blocks import dense
from compjax.numerics.stacking import first_values
from compjax.pytrees import Pytree

# A direction of the design with less than this share of the largest variance is rounding error.
_NEGLIGIBLE = 1e-5


class GeometryMonitor(Pytree):
    """The additive fit to all rows that it was given. It keeps none of them.

    An update is two small products, and works under `jit` and `scan`. Only `read` solves anything.

    >>> monitor = GeometryMonitor.empty(sizes=(2, 2), dim=2)
    >>> for cells in np.array([[[0, 0], [0, 1]], [[1, 0], [1, 1]]]):
    ...     monitor = monitor.update(cells @ [[1, 0], [0.6, 0.8]], cells)
    >>> {name: round(figure, 3) for name, figure in monitor.read().items()}
    {'r2': 1.0, 'cosine_across': 0.6, 'weakest_share': 0.5, 'spread': 0.707}
    """

    sizes: tuple[int, ...]
    rows: Numbers
    mean: Numbers
    """The mean of the one-hot labels and then of the embeddings, side by side."""
    scatter: Numbers
    """(values, values + dim): centred products of the labels with both."""
    squares: Numbers
    """The embeddings' squared distances from their mean."""

    @classmethod
    def empty(cls, *, sizes: ArrayLike, dim: int) -> "GeometryMonitor":
        """A new monitor, for concepts of these sizes and embeddings of this width."""
        _, checked_sizes = checks.codes(np.zeros((1, np.size(sizes)), int), sizes=sizes)
        values = sum(checked_sizes)
        return cls(
            sizes=checked_sizes,
            rows=np.zeros(()),
            mean=np.zeros(values + dim),
            scatter=np.zeros((values, values + dim)),
            squares=np.zeros(()),
        )

    @like_numpy()
    def update(self, embeddings: ArrayLike, labels: ArrayLike) -> "GeometryMonitor":
        """A monitor that has seen this batch too: (rows, dim), and (rows, concepts) codes."""
        batch = floats(checks.real_matrix(embeddings, "embeddings"))
        values = sum(self.sizes)
        dim = len(self.mean) - values
        if batch.shape[1] != dim:
            raise InputError(f"embeddings has {batch.shape[1]} columns, and the monitor {dim}.")
        design = dense(one_hot_design(checks.cells(labels, self.sizes, len(batch)), self.sizes))
        xp = namespace(self, batch, design)
        both = xp.hstack([design, batch])
        # From the first row, so that equal rows are centred to exactly 0.
        mean = both[0] + (both - both[0]).mean(axis=0)
        # Centred sums are merged as by Chan et al. Raw ones would lose the variance to an offset.
        rows = self.rows + len(batch)
        shift = mean - self.mean
        parts = xp.vstack([both - mean, shift * xp.sqrt(self.rows * len(batch) / rows)])
        return replace(
            self,
            rows=rows,
            mean=self.mean + shift * (len(batch) / rows),
            scatter=self.scatter + parts[:, :values].T @ parts,
            squares=self.squares + (parts[:, values:] ** 2).sum(),
        )

    def read(self) -> dict[str, float]:
        """Figures for a log, outside `jit`. One that the rows do not define is NaN.

        - `r2`: of the additive fit, adjusted for its degrees of freedom, so that noise scores 0.
        - `cosine_across`: as `orthogonality` gives it.
        - `weakest_share`: the least variance that any one concept's factors have, over the total.
        - `spread`: the root mean squared distance from the mean. It shows a collapse.
        """
        if traced(self):
            raise InputError("Return the monitor from the jitted step, and read it outside.")
        rows = float(self.rows)
        squares = float(self.squares)
        mean = np.asarray(self.mean, float)
        scatter = np.asarray(self.scatter, float)
        if not rows or not np.isfinite(scatter.sum() + squares):
            return dict.fromkeys(("r2", "cosine_across", "weakest_share", "spread"), np.nan)

        values = sum(self.sizes)
        gram, cross = scatter[:, :values], scatter[:, values:]
        # Rounding leaves traces of what a concept's values share, which is 0 in any design.
        present = mean[:values] > 0
        gram = centre_within_concepts(gram, self.sizes, present)
        gram = centre_within_concepts(gram.T, self.sizes, present)
        inverse, rank = linalg.pinvh(gram, rtol=_NEGLIGIBLE, return_rank=True)
        vectors = inverse @ cross
        error_variance = safe_divide(max(squares - np.vdot(vectors, cross), 0), rows - 1 - rank)

        places = np.split(np.arange(values), first_values(self.sizes)[1:])
        explained = [np.vdot(vectors[own], gram[np.ix_(own, own)] @ vectors[own]) for own in places]
        factors = Factors(
            mean=mean[values:],
            factors=tuple(vectors[own] for own in places),
            spread=np.sqrt(squares / rows),
            ambiguous=np.zeros((values + 1, 0)),
        )
        return {
            "r2": float(1 - safe_divide(error_variance * (rows - 1), squares)),
            "cosine_across": float(orthogonality(factors).across),
            "weakest_share": float(safe_divide(min(explained), squares)),
            "spread": float(factors.spread),
        }
