"""Fitting a chunk of supports: on the devices or on the host, and all concepts or only a pair."""

import zlib
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from compjax import compiling
from compjax.concepts.design import Role
from compjax.concepts.splits import Splits
from compjax.readouts import Learner
from compjax.readouts.learner import Pilot, PilotFit
from compjax.seeds import Stream, generator
from compjax.sweep.drawn import Drawn, draw
from compjax.sweep.kernels import Fits, Fitting, Jobs, fit_chunk
from compjax.sweep.on_host import fit_on_host, fits_on_host
from compjax.sweep.only_scored import among_all, concepts_to_fit, pair_sizes
from compjax.sweep.placement import Placement, first_on_host, padded
from compjax.sweep.plan import Plan
from compjax.sweep.task import Task
from compjax.sweep.vetting import is_own


class Fitter:
    """Holds a task's prepared learner. Wherever it fits a chunk, the result lies on the devices."""

    def __init__(self, task: Task, placement: Placement, plan: Plan, own_code: str) -> None:
        self._task = task
        self._placement = placement
        self._own_code = own_code
        self._on_host = fits_on_host(task.needs, compiling.platform())
        self._masked = plan.masked_batch > 0 and task.needs.shares_rows and not self._on_host

        self._data = placement.data
        if task.context_sizes:
            self._data = self._data._replace(labels=placement.by_row(task.labels_with_context))
        if task.classes is not None:
            self._data = self._data._replace(classes=placement.by_row(task.classes))
        self._class_codes = 0 if task.classes is None else int(task.classes.max()) + 1
        self.learner = self._place_options(task.learner)
        self._learner_of_pairs: Learner | None = None

    def prepare(self, splits: Splits, plan: Plan, *, shares: bool) -> None:
        """Let the learner find what these supports can share."""
        task, placement = self._task, self._placement
        # Supports with options of their own have nothing to share. Nor have those that all step
        # together on one matrix, where a pilot takes as long as the sweep. And those that lack
        # other combinations each differ so much that a cold start is quicker.
        at_once = self._masked and splits.total <= plan.masked_batch
        alone = not shares or task.tuning is not None or at_once or splits.scores_pairs
        pilot = Pilot(
            features=task.features,
            sizes=task.sizes,
            supports=1 if alone else splits.total,
            support_rows=plan.support_rows,
            fit_first=partial(self._fit_first, splits, plan),
            dim=placement.dim if self._on_host else placement.padded_dim,
            masked=self._masked,
        )
        with placement.precision():
            self.learner = self._place_options(task.learner.prepare(pilot))
            if plan.skips_unscored and task.needs.separable and not self._on_host:
                of_pairs = task.learner.prepare(pilot._replace(sizes=pair_sizes(task.sizes)))
                self._learner_of_pairs = self._place_options(of_pairs)

    def jobs(self, drawn: Drawn, plan: Plan) -> Jobs:
        """Pad some supports to a chunk, and put it on the devices."""
        shape = plan.chunk, self._placement.padded_rows
        sources = drawn.sources
        if sources is not None:
            sources = padded(sources.astype(np.int32, copy=False), shape)
        elif plan.always_shuffles and self._masked:
            sources = np.broadcast_to(np.arange(shape[1], dtype=np.int32), shape)
        options = {
            name: np.resize(values, plan.chunk).astype(self._task.dtype)
            for name, values in drawn.options.items()
        }
        on_host = Jobs(padded(drawn.roles, shape), sources, self._seeds(drawn), options)
        jobs: Jobs = self._placement.by_support(on_host, plan.chunk)
        return jobs

    def fit(self, drawn: Drawn, jobs: Jobs, plan: Plan, *, needs_unscored: bool) -> Fits:
        """Fit some supports, of which `jobs` is the padded chunk."""
        if needs_unscored or self._learner_of_pairs is None or drawn.scored_concepts is None:
            return self._fit_all(self.learner, drawn, jobs, plan)
        placement, sizes = self._placement, self._task.sizes
        concepts = concepts_to_fit(drawn.scored_concepts, sizes)
        jobs = jobs._replace(concepts=placement.by_support(concepts, plan.chunk))
        of_pairs = self._launch(self._learner_of_pairs, jobs, pair_sizes(sizes), plan)
        widened = among_all(first_on_host(len(concepts), of_pairs), concepts, sizes)
        fits: Fits = placement.by_support(widened, plan.chunk)
        return fits

    def _fit_all(self, learner: Learner, drawn: Drawn, jobs: Jobs, plan: Plan) -> Fits:
        if not self._on_host:
            with compiling.briefly(plan.fits_briefly):
                return self._launch(learner, jobs, self._task.sizes, plan)
        models, info = fit_on_host(learner, self._task, drawn, self._seeds(drawn))
        widened = Fits(self._placement.with_added_columns(models), info)
        fits: Fits = self._placement.by_support(widened, plan.chunk)
        return fits

    def _launch(self, learner: Learner, jobs: Jobs, sizes: tuple[int, ...], plan: Plan) -> Fits:
        fitting = Fitting(
            sizes=sizes,
            context=self._task.context_sizes,
            dtype=self._task.dtype,
            gathered_rows=None if self._masked else plan.support_rows,
            class_codes=self._class_codes,
            width=self._lockstep(plan),
        )
        with self._placement.precision():
            fitted = fit_chunk(
                learner,
                self._data,
                jobs,
                fitting=fitting,
                mesh=self._placement.mesh,
                own_code=self._own_code if is_own(learner) else "",
            )
        # On one device, JAX names this layout otherwise, and would compile the tallies again.
        fits: Fits = self._placement.shared_out(fitted)
        return fits

    def _fit_first(
        self, splits: Splits, plan: Plan, learner: Learner, count: int
    ) -> list[PilotFit]:
        learner = self._place_options(learner)
        # Those that step together with them cost nothing more.
        count = min(max(count, self._lockstep(plan)), splits.total)
        pilots = []
        for start in range(0, count, plan.chunk):
            drawn = draw(splits, range(start, min(start + plan.chunk, count)))
            fits = jax.device_get(self._fit_all(learner, drawn, self.jobs(drawn, plan), plan))
            if self._on_host:
                fits = fits._replace(models=self._placement.without_added_columns(fits.models))
            for place in range(len(drawn.roles)):
                fit = jax.tree.map(itemgetter(place), fits)
                pilots.append(PilotFit(fit.models, fit.info))
        return pilots

    def _lockstep(self, plan: Plan) -> int:
        """How many supports a device fits together."""
        return plan.masked_batch if self._masked else plan.batch

    def _seeds(self, drawn: Drawn) -> np.ndarray:
        """From each support's own rows, so that its readout is the same wherever it comes up."""
        seeds = np.zeros((len(drawn.roles), 2), np.uint32)
        if self._task.needs.random:
            for place, roles in enumerate(drawn.roles):
                rows = np.flatnonzero(roles == Role.TRAINED.value).astype("<i8")
                rng = generator(self._task.seed, Stream.DESCENT, zlib.crc32(rows.tobytes()))
                seeds[place] = rng.integers(2**32, size=2)
        return seeds

    def _place_options(self, learner: Learner) -> Learner:
        """Give floats one type, since a Python float and NumPy's would compile apart."""
        if self._on_host:
            return learner

        def typed(leaf: Any) -> Any:
            is_number = isinstance(leaf, float | np.floating)
            return np.asarray(leaf, self._task.dtype) if is_number else leaf

        placed: Learner = self._placement.everywhere(jax.tree.map(typed, learner))
        return placed
