"""Which cells to collect, from their labels alone.

Cells are taken one at a time. The next one raises the design's rank, if any does. Among those, it
shows the most pairs of values that are still unseen, and among those it is the least crowded. Its
crowding is the sum of (1 + g)^m over the cells so far, where m counts the concepts that the two
agree in. That sum has a term for each value, pair, triple and so on that they share, so keeping it
low balances all of them at once.
"""

import numpy as np

from compjax.concepts.design import IN_SPAN, Design

MAX_CHOSEN_CELLS = 20_000
# g did best at 2 on the demo. With more concepts it falls, or large subsets would drown the pairs.
_G, _FEW_CONCEPTS = 2, 6
_PASSES, _MOST_EXCHANGED = 2, 2000
# Each step looks at a sample of the candidates with about this many labels, or more where needed.
_SHORTLISTED_LABELS, _FEWEST_SHORTLISTED = 2**16, 4096
# Of more cells at hand, a sample stands for all in the crowding.
_MOST_CROWDING = 2**15


def choose(
    design: Design, have: np.ndarray, candidates: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """`count` of the candidates, best first, to go with the cells at hand. All index the design."""
    rest, have = rng.permutation(candidates), rng.permutation(have)
    length = max(_SHORTLISTED_LABELS // len(design.sizes), _FEWEST_SHORTLISTED, 8 * design.width)
    gaps, chosen = _Gaps(design, have), np.empty(0, int)
    while True:
        listed, rest = np.split(rest, [max(length, 4 * count)])
        shortlist = _Shortlist(design.columns[listed])
        shortlist.crowd(design.columns[have[:_MOST_CROWDING]], max(len(have) / _MOST_CROWDING, 1))
        shortlist.crowd(design.columns[chosen])
        # Only a few candidates may be able to raise the rank, and the sample may lack them.
        unlisted = design.columns[rest].T
        filling = gaps.fill(shortlist, count - len(chosen), unlisted)
        chosen = np.append(chosen, listed[filling])
        if len(chosen) == count or not (raising := gaps.raised_by(unlisted)).any():
            return np.append(chosen, listed[shortlist.spread(count - len(chosen))])
        rest = np.concatenate([rest[raising], np.delete(listed, filling), rest[~raising]])


class _Shortlist:
    """Candidates in a random order, which breaks ties, and how crowded each is."""

    def __init__(self, cells: np.ndarray) -> None:
        concepts = cells.shape[1]
        self.columns = np.ascontiguousarray(cells.T, np.int16)
        self.crowding = np.zeros(len(cells))
        self.free = np.ones(len(cells), bool)
        # Not a power, whose last bit differs between machines, and would break ties differently.
        self._kernel = np.cumprod(
            [1 + _G * min(1, _FEW_CONCEPTS / concepts)] * (concepts + 1), dtype=float
        )

    def agreeing(self, cell: np.ndarray) -> np.ndarray:
        return self.columns == cell.astype(np.int16)[:, None]

    def closeness(self, cell: np.ndarray) -> np.ndarray:
        narrowest = np.min_scalar_type(len(cell))
        return self._kernel.take(self.agreeing(cell).view(np.uint8).sum(axis=0, dtype=narrowest))

    def crowd(self, cells: np.ndarray, weight: float = 1) -> None:
        for cell in cells:
            self.crowding += weight * self.closeness(cell)

    def take(self, among: np.ndarray) -> int:
        """The least crowded of these."""
        best = int(np.where(among, self.crowding, np.inf).argmin())
        self.crowding += self.closeness(self.columns[:, best])
        self.free[best] = False
        return best

    def spread(self, count: int) -> np.ndarray:
        """Take so many. Then put each back in turn, for the best that goes with all the others."""
        before = self.crowding.copy()
        taken = np.array([self.take(self.free) for _ in range(count)], int)
        if not 1 < count <= _MOST_EXCHANGED:
            return taken
        for place in np.tile(np.arange(count), _PASSES):
            self.crowding -= self.closeness(self.columns[:, taken[place]])
            self.free[taken[place]] = True
            taken[place] = self.take(self.free)
        ranking = _Shortlist(self.columns[:, taken].T)
        ranking.crowding = before[taken]
        return taken[[ranking.take(ranking.free) for _ in range(count)]]


class _Gaps:
    """What the cells so far leave open: directions of the design, and pairs of values."""

    def __init__(self, design: Design, have: np.ndarray) -> None:
        self._unseen = design.gram(have) == 0
        self._null = design.null_space(have)
        # The directions that new cells have closed, in the coordinates of that null space.
        self._closed = np.zeros((design.rank, self._null.shape[1]))
        self._added, self._room = 0, design.rank - (design.width - self._null.shape[1])
        generic = np.random.default_rng(0).standard_normal(design.width)
        self._probe = self._null @ (self._null.T @ generic)

    def raised_by(self, columns: np.ndarray) -> np.ndarray:
        """For (concepts, cells) columns, which cells lie outside the span."""
        if self._added == self._room:
            return np.zeros(columns.shape[1], bool)
        return np.abs(self._probe.take(columns).sum(axis=0)) > IN_SPAN

    def fill(self, shortlist: _Shortlist, most: int, unlisted: np.ndarray) -> np.ndarray:
        """Take cells while they close a gap. Pairs wait if only unlisted cells raise the rank."""
        columns, raises = shortlist.columns, True
        taken: list[int] = []
        new_pairs = np.zeros(columns.shape[1], np.int32)
        for concept in range(1, len(columns)):
            new_pairs += self._unseen[columns[concept], columns[:concept]].sum(axis=0)
        while len(taken) < most:
            if raises and not (among := self.raised_by(columns) & shortlist.free).any():
                if self.raised_by(unlisted).any():
                    break
                raises = False
            among = among if raises else shortlist.free
            if not (most_new := (new_pairs * among).max()) and not raises:
                break
            taken.append(shortlist.take(among & (new_pairs == most_new)))
            cell = columns[:, taken[-1]]
            if (shown := np.triu(self._unseen[np.ix_(cell, cell)], 1)).any():
                agreeing = shortlist.agreeing(cell).astype(np.float32)
                new_pairs -= ((shown @ agreeing) * agreeing).sum(axis=0).astype(np.int32)
            self._unseen[np.ix_(cell, cell)] = False
            if raises:
                self._close(cell)
        return np.array(taken, int)

    def _close(self, cell: np.ndarray) -> None:
        direction, closed = self._null[cell].sum(axis=0), self._closed[: self._added]
        # A second projection keeps the directions orthonormal over thousands of steps.
        for _ in range(2):
            direction -= closed @ direction @ closed
        direction /= np.linalg.norm(direction)
        self._closed[self._added] = direction
        self._added += 1
        values = self._null @ direction
        self._probe -= values * (values @ self._probe)
