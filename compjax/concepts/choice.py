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
_G = 2
_FEW_CONCEPTS = 6
_MOST_EXCHANGED = 2000
# Each step looks at a sample of the candidates with about this many labels, or more where needed.
_SHORTLISTED_LABELS = 2**16
_FEWEST_SHORTLISTED = 4096
# Of more cells at hand, a sample stands for all in the crowding.
_MOST_CROWDING = 2**15


def choose(
    design: Design,
    have: np.ndarray,
    candidates: np.ndarray,
    count: int,
    rng: np.random.Generator,
    *,
    passes: int = 2,
) -> np.ndarray:
    """Choose `count` of the candidates, best first, to go with the cells at hand.

    All three are positions in the design. Cells that crowding alone chose are exchanged for better
    ones in so many `passes`.
    """
    rest = rng.permutation(candidates)
    have = rng.permutation(have)
    shortlisted = max(
        _SHORTLISTED_LABELS // len(design.sizes), _FEWEST_SHORTLISTED, 8 * design.width, 4 * count
    )
    weight_at_hand = max(len(have) / _MOST_CROWDING, 1)
    gaps = _Gaps(design, have)
    chosen = np.empty(0, int)
    while True:
        listed, rest = np.split(rest, [shortlisted])
        shortlist = _Shortlist(design.columns[listed])
        shortlist.crowd(design.columns[have[:_MOST_CROWDING]], weight_at_hand)
        shortlist.crowd(design.columns[chosen])
        unlisted = design.columns[rest].T
        filling = gaps.fill(shortlist, count - len(chosen), unlisted)
        chosen = np.append(chosen, listed[filling])
        if len(chosen) == count:
            return chosen

        raising = gaps.raised_by(unlisted)
        if not raising.any():
            spread = shortlist.spread(count - len(chosen), passes)
            return np.append(chosen, listed[spread])
        # Only a few candidates can raise the rank, and the sample lacked them. They go first now.
        rest = np.concatenate([rest[raising], np.delete(listed, filling), rest[~raising]])


class _Shortlist:
    """Candidates in a random order, which breaks ties, and how crowded each is.

    A cell is given by its columns in the design, and a candidate by its place in the list.
    """

    def __init__(self, cells: np.ndarray) -> None:
        concepts = cells.shape[1]
        self.columns = np.ascontiguousarray(cells.T, np.int16)
        self.crowding = np.zeros(len(cells))
        self.free = np.ones(len(cells), bool)
        base = 1 + _G * min(1, _FEW_CONCEPTS / concepts)
        # Not a power, whose last bit differs between machines, and would break ties differently.
        self._powers = np.cumprod([base] * (concepts + 1), dtype=float)

    def agreeing(self, cell: np.ndarray) -> np.ndarray:
        """(concepts, candidates): where a candidate has this cell's value."""
        return self.columns == cell.astype(np.int16)[:, None]

    def closeness(self, cell: np.ndarray) -> np.ndarray:
        """What this cell adds to each candidate's crowding."""
        narrowest = np.min_scalar_type(len(cell))
        shared_values = self.agreeing(cell).view(np.uint8).sum(axis=0, dtype=narrowest)
        return self._powers.take(shared_values)

    def crowd(self, cells: np.ndarray, weight: float = 1) -> None:
        """Count these cells, which are not on the list, as taken."""
        for cell in cells:
            self.crowding += weight * self.closeness(cell)

    def take(self, among: np.ndarray) -> int:
        """Take the least crowded of the candidates in this mask."""
        best = int(np.where(among, self.crowding, np.inf).argmin())
        self.crowding += self.closeness(self.columns[:, best])
        self.free[best] = False
        return best

    def put_back(self, candidate: int) -> None:
        """Undo `take`."""
        self.crowding -= self.closeness(self.columns[:, candidate])
        self.free[candidate] = True

    def spread(self, count: int, passes: int) -> np.ndarray:
        """Take so many. Then put each back in turn, for the best that goes with all the others."""
        crowding_before = self.crowding.copy()
        taken = np.array([self.take(self.free) for _ in range(count)], int)
        if not 1 < count <= _MOST_EXCHANGED:
            return taken
        for _ in range(passes):
            for place in range(count):
                self.put_back(taken[place])
                taken[place] = self.take(self.free)

        # The exchanges spoilt the order, so the cells are taken once more from among themselves.
        ranking = _Shortlist(self.columns[:, taken].T)
        ranking.crowding = crowding_before[taken]
        best_first = [ranking.take(ranking.free) for _ in range(count)]
        return taken[best_first]


class _Gaps:
    """What the cells so far leave open: directions of the design, and pairs of values."""

    def __init__(self, design: Design, have: np.ndarray) -> None:
        self._unseen_pairs = design.gram(have) == 0
        self._null = design.null_space(have)
        open_directions = self._null.shape[1]
        rank_at_hand = design.width - open_directions
        self._closable = design.rank - rank_at_hand
        # The directions that new cells have closed, in the coordinates of that null space.
        self._closed = np.zeros((design.rank, open_directions))
        self._closed_count = 0
        # A cell outside the span has a component along any generic open direction.
        generic = np.random.default_rng(0).standard_normal(design.width)
        self._probe = self._null @ (self._null.T @ generic)

    def raised_by(self, columns: np.ndarray) -> np.ndarray:
        """For (concepts, cells) columns, which cells lie outside the span."""
        if self._closed_count == self._closable:
            return np.zeros(columns.shape[1], bool)
        return np.abs(self._probe.take(columns).sum(axis=0)) > IN_SPAN

    def fill(self, shortlist: _Shortlist, most: int, unlisted: np.ndarray) -> np.ndarray:
        """Take up to `most` candidates, for as long as they raise the rank or show a new pair.

        Pairs wait if only `unlisted` cells can raise the rank.
        """
        new_pairs = self._count_new_pairs(shortlist)
        taken: list[int] = []
        while len(taken) < most:
            raising = self.raised_by(shortlist.columns) & shortlist.free
            if not raising.any():
                break
            taken.append(self._take_richest(shortlist, raising, new_pairs))
            self._close(shortlist.columns[:, taken[-1]])

        if len(taken) < most and not self.raised_by(unlisted).any():
            while len(taken) < most and np.any(new_pairs * shortlist.free):
                taken.append(self._take_richest(shortlist, shortlist.free, new_pairs))
        return np.array(taken, int)

    def _count_new_pairs(self, shortlist: _Shortlist) -> np.ndarray:
        """How many unseen pairs of values each candidate has."""
        columns = shortlist.columns
        new_pairs = np.zeros(columns.shape[1], np.int32)
        for concept in range(1, len(columns)):
            new_pairs += self._unseen_pairs[columns[concept], columns[:concept]].sum(axis=0)
        return new_pairs

    def _take_richest(self, shortlist: _Shortlist, among: np.ndarray, new_pairs: np.ndarray) -> int:
        """Take a candidate with the most new pairs, and count its pairs off `new_pairs`."""
        most_new = (new_pairs * among).max()
        best = shortlist.take(among & (new_pairs == most_new))
        cell = shortlist.columns[:, best]
        its_pairs = np.ix_(cell, cell)
        newly_shown = np.triu(self._unseen_pairs[its_pairs], 1)
        if newly_shown.any():
            agreeing = shortlist.agreeing(cell).astype(np.float32)
            new_pairs -= ((newly_shown @ agreeing) * agreeing).sum(axis=0).astype(np.int32)
        self._unseen_pairs[its_pairs] = False
        return best

    def _close(self, cell: np.ndarray) -> None:
        """Add a cell that raises the rank to the span."""
        direction = self._null[cell].sum(axis=0)
        closed = self._closed[: self._closed_count]
        # A second projection keeps the directions orthonormal over thousands of steps.
        for _ in range(2):
            direction -= closed @ direction @ closed
        direction /= np.linalg.norm(direction)
        self._closed[self._closed_count] = direction
        self._closed_count += 1
        over_values = self._null @ direction
        self._probe -= over_values * (over_values @ self._probe)
