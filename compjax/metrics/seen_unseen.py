"""The protocol of compositional zero-shot learning, in the closed world.

A row is labelled with the best of the pairs that occur among the training or the test rows. A bias
that is added to all unseen pairs trades accuracy on seen pairs for accuracy on unseen ones (Chao et
al., ECCV 2016; Purushwalkam et al., ICCV 2019). The curve here takes every bias, not a sample.
"""

from typing import NamedTuple

import numpy as np

from compjax.arrays import safe_divide

_BLOCK_NUMBERS = 2**23


class Curve(NamedTuple):
    seen: np.ndarray
    unseen: np.ndarray
    """Both accuracies, as the bias rises."""
    figures: dict[str, tuple[float, np.ndarray]]
    """Each figure, and each row's first-order share in its error."""


def seen_unseen_curve(
    first: np.ndarray, second: np.ndarray, labels: np.ndarray, trained: np.ndarray
) -> Curve:
    """From two concepts' (rows, values) logits, the rows' codes, and the training rows' codes.

    Both seen and unseen pairs must occur among the rows.
    """
    width = second.shape[1]
    truth, shown = labels @ [width, 1], np.unique(trained @ [width, 1])
    is_seen = np.isin(truth, shown)

    def best(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tops, places = [], []
        for part in np.array_split(
            np.arange(len(truth)), 1 + len(truth) * len(pairs) // _BLOCK_NUMBERS
        ):
            scores = first[part][:, pairs // width] + second[part][:, pairs % width]
            tops.append(scores.max(axis=1))
            places.append(scores.argmax(axis=1))
        top = np.concatenate(tops)
        return np.nan_to_num(top, neginf=-1e30), (pairs[np.concatenate(places)] == truth) & (
            top > -np.inf
        )

    (top_seen, seen_right), (top_unseen, unseen_right) = (
        best(shown),
        best(np.unique(truth[~is_seen])),
    )
    # A row goes over to its best unseen pair once the bias passes its margin.
    margins, step = np.unique(top_seen - top_unseen, return_inverse=True)
    weights = np.where(is_seen, 1 / is_seen.sum(), 1 / (~is_seen).sum())
    lost, won = (
        np.bincount(step, weights * right, len(margins)) for right in (seen_right, unseen_right)
    )
    seen, unseen = np.cumsum(np.r_[0, lost[::-1]])[::-1], np.cumsum(np.r_[0, won])

    def about(by_row: np.ndarray, of_seen: float, of_unseen: float) -> np.ndarray:
        means = [by_row[side].mean() for side in (is_seen, ~is_seen)]
        return weights * np.where(
            is_seen, of_seen * (by_row - means[0]), of_unseen * (by_row - means[1])
        )

    harmonic = safe_divide(2 * seen * unseen, seen + unseen, 0)
    at = int(harmonic.argmax())
    slopes = safe_divide(2 * np.array([unseen[at], seen[at]]) ** 2, (seen[at] + unseen[at]) ** 2, 0)
    right_there = np.where(is_seen, seen_right & (step >= at), unseen_right & (step < at))
    seen_midway, unseen_midway = ((part[1:] + part[:-1]) / 2 for part in (seen, unseen))
    strips = seen_right * unseen_midway[step] + unseen_right * seen_midway[step]
    return Curve(
        seen,
        unseen,
        {
            "best_seen": (seen[0], about(seen_right, 1.0, 0.0)),
            "best_unseen": (unseen[-1], about(unseen_right, 0.0, 1.0)),
            "best_harmonic_mean": (harmonic[at], about(right_there, *slopes)),
            "auc": (won @ seen_midway, about(strips, 1.0, 1.0)),
        },
    )
