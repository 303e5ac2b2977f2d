"""Evaluation metrics with bootstrap confidence intervals."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import bootstrap, rankdata

RESAMPLE_COUNT = 500

ProgressCallback = Callable[[Sequence[Any]], Iterable[Any]]  # wraps the items of a long loop


@dataclass(frozen=True)
class Score:
    """The value of one metric over `n` photographs or pairs."""

    measure: str
    value: float | None
    low: float | None  # the 95% confidence interval, over photographs or pairs
    high: float | None
    n: int


def compute_bootstrap_score(
    measure: str, samples: ArrayLike, statistic: Callable[[np.ndarray], Any] = np.mean
) -> Score:
    """Compute a statistic and its 95% percentile bootstrap interval.

    Parameters
    ----------
    measure
        The name of the metric.
    samples
        (n, ...): one row for each photograph or pair.
    statistic
        Maps such rows to a number. If it is NaN, or there are no rows, the score's value is None.
    """
    rows = np.asarray(samples, float)
    sample_count = len(rows)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        value = float(statistic(rows)) if sample_count else np.nan
        if np.isnan(value):
            return Score(measure, None, None, None, sample_count)
        if sample_count == 1:
            return Score(measure, value, value, value, sample_count)
        result = bootstrap(
            [np.arange(sample_count)],
            lambda indices: statistic(rows[indices]),
            n_resamples=RESAMPLE_COUNT,
            vectorized=False,
            method="percentile",
            rng=0,
        )
    # SciPy's interval is NaN if any resample's statistic is, as when one has no positive case.
    low, high = np.nanquantile(result.bootstrap_distribution, [0.025, 0.975], method="nearest")
    return Score(measure, value, float(low), float(high), sample_count)


def compute_total_score(measure: str, values: Sequence[Any]) -> Score:
    """Return the sum of `values` as a score without an interval."""
    return Score(measure, float(sum(values)), None, None, len(values))


def compute_pooled_ratio(rows: np.ndarray) -> float:
    """Compute the micro-averaged ratio from rows of (numerator, denominator)."""
    return rows[:, 0].sum() / rows[:, 1].sum()


def compute_auc(rows: np.ndarray) -> float:
    """Compute the area under the ROC curve from rows of (score, 1 if positive else 0)."""
    scores = rows[:, 0]
    labels = rows[:, 1]
    positive_count = labels.sum()
    negative_count = len(rows) - positive_count
    positive_rank_sum = rankdata(scores)[labels > 0].sum()
    mann_whitney_u = positive_rank_sum - positive_count * (positive_count + 1) / 2
    return mann_whitney_u / (positive_count * negative_count)
