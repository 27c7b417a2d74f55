"""An interval for each figure that left its terms in the results."""

from collections import defaultdict

import numpy as np

from compjax.metrics.intervals import FEWEST_UNITS, bounds, resampled_ratios
from compjax.results import Results


def record(results: Results, units: np.ndarray, seed: int) -> None:
    # Figures on the same rows share their resamples, which is most of the work.
    by_rows: dict[bytes, dict[str, np.ndarray]] = defaultdict(dict)
    for key, parts in results.parts().items():
        by_rows[np.packbits(parts.any(axis=1)).tobytes()][key] = parts
    why = f"An interval takes at least {FEWEST_UNITS} scored rows or groups."
    for figures in by_rows.values():
        estimates, draws = resampled_ratios([*figures.values()], units, seed)
        for key, estimate, column in zip(figures, estimates, draws.T, strict=True):
            _, low, high = bounds(estimate, column)
            results.put(key, None if np.isnan(low) else [low, high], "intervals", undefined=why)
