"""Seeded noise with a known truth, and how often intervals made from it hold that truth."""

import math
import random

from itlbprof.analysis.comparison.rows import compare_figures
from itlbprof.analysis.figures import Figure
from itlbprof.lab.experiment.rounds import shuffled_order

SD = 0.03


def normal(chance, count):
    return [chance.gauss(1, SD) for _ in range(count)]


def skewed(chance, count):
    return [1 + SD * chance.lognormvariate(0, 1) for _ in range(count)]


def drifting(chance, count):
    """A steady trend, from one lost in the noise to one six times its size."""
    change = chance.uniform(-6, 6) * SD
    return [chance.gauss(1 + change * (at / count - 0.5), SD) for at in range(count)]


def autocorrelated(chance, count, memory=0.8):
    level, values = chance.gauss(0, 1), []
    for _ in range(count):
        level = memory * level + math.sqrt(1 - memory**2) * chance.gauss(0, 1)
        values.append(1 + SD * level)
    return values


NOISES = (normal, skewed, drifting, autocorrelated)


def row_of(before, after, design="unknown", confidence=0.95):
    sides = ([[Figure("time", "speed", value)] for value in side] for side in (before, after))
    return compare_figures(*sides, design, confidence)[0]


def dealt(chance, values, arms):
    """Hands out a machine's successive timings to the arms, as an experiment's rounds do."""
    timings, sides = iter(values), [[] for _ in range(arms)]
    for _ in range(len(values) // arms):
        for arm in shuffled_order(arms, chance):
            sides[arm].append(next(timings))
    return sides


def experiment(chance, noise, ratio, rounds=20):
    before, after = dealt(chance, noise(chance, 2 * rounds), 2)
    return row_of(before, [ratio * value for value in after], "paired").ci


def windows(chance, noise, ratio, intervals=50):
    values = noise(chance, 2 * intervals)
    halves = values[:intervals], [ratio * value for value in values[intervals:]]
    sides = ([[Figure("rate", "speed", sum(half) / intervals, series=half)]] for half in halves)
    return compare_figures(*sides, "sequence", 0.95)[0].ci


def folders(chance, noise, ratio, runs=20, design="sequence"):
    values = noise(chance, 2 * runs)
    return row_of(values[:runs], [ratio * value for value in values[runs:]], design).ci


def undated_folders(chance, noise, ratio):
    """As `folders`, of files that do not say when they were made."""
    return folders(chance, noise, ratio, design="unknown")


def coverage(design, noise, ratio, trials):
    """With a ratio of 1, the rest is how often equal arms are called different."""
    chance = random.Random(f"{design.__name__} {noise.__name__} {ratio}")
    intervals = (design(chance, noise, ratio) for _ in range(trials))
    return sum(low <= ratio <= high for low, high in intervals) / trials
