"""How far chance can move a count. These are exact bounds, not normal approximations, so small samples are safe."""

import functools
import math

import numpy as np

from maskmill.transforms.numeric.arrays import Floats, Int64s

#: The highest probability with which one test may fail a valid dataset.
FALSE_ALARM = 1e-9


def tolerance(variance: float, largest_step: float = 1) -> float:
    """How far a sum of independent draws may lie from its mean, by Bernstein's inequality."""
    if variance <= 0:
        return 0
    surprisal = math.log(2 / FALSE_ALARM)
    skew = surprisal * largest_step / 3
    return skew + math.sqrt(skew**2 + 2 * surprisal * variance)


def is_beyond_chance(events: int, expected: float) -> bool:
    """Whether a rare event, such as a hash collision, happened too often to be chance (a Poisson bound)."""
    return events > 0 and events * math.log(expected) - math.lgamma(events + 1) < math.log(FALSE_ALARM)


def log_choices(among: Int64s, taken: Int64s) -> Floats:
    """The logarithm of the binomial coefficient, for up to 2**15 things; 0 where `taken` is out of range."""
    among = np.maximum(among, 0)
    taken, table = np.clip(taken, 0, among), _log_factorials()
    return np.asarray(table[among] - table[taken] - table[among - taken])


@functools.lru_cache(2**16)
def bernoulli_moments(tokens: int, rate: float, cap: int) -> tuple[float, float]:
    """The mean and variance of a binomial count that is clipped to the range from 1 to `cap`."""
    if rate == 1:
        return min(tokens, cap), 0
    reach = 30 + 10 * math.sqrt(tokens * rate)
    counts = np.arange(max(0, int(tokens * rate - reach)), min(tokens, int(tokens * rate + reach)) + 1)
    log_weights = counts * math.log(rate) + (tokens - counts) * math.log1p(-rate)
    weights = np.exp(log_choices(np.array(tokens), counts) + log_weights)
    chosen = np.clip(counts, 1, cap)
    mean = float(np.average(chosen, weights=weights))
    return mean, float(np.average((chosen - mean) ** 2, weights=weights))


@functools.cache
def _log_factorials() -> Floats:
    return np.append(0, np.cumsum(np.log(np.arange(1, 2**15 + 1))))
