"""Lloyd's algorithm over tiers, each a uniform quantiser for every axis, at one price for a bit.

Every value takes the tier with the least error plus bits, or stays out of the map. Every tier then takes the widths,
steps and centres that suit its values, and goes unless it saves more than describing it costs.
Errors are in bits here: weights have been divided by the price.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from effselect.compression.prefixes import prefix_lengths, whole_prefix_lengths
from effselect.kernels import kernel
from effselect.lookup.codebooks import MAX_TIERS, from_exponents, nearest_exponents

ABSENT = -1
"""The tier of a value that is not in the map."""
# Twice as many rounds save no further bytes. The last ones have prefixes of whole bits.
ROUNDS, WHOLE_PREFIX_ROUNDS = 6, 2
WIDEST = 12
# For each width, the best step of a uniform quantiser for a standard normal (Max, 1960; extrapolated from 9 bits).
NORMAL_STEPS = np.array([1, 1.596, 0.996, 0.586, 0.335, 0.188, 0.104, 0.057, 0.031, 0.0165, 0.0088, 0.0047, 0.0025])
# What is tried for each tier and axis: so many more bits than it has, over a range that is so many times as long.
CANDIDATE_BITS = np.array([-WIDEST, -1, 0, 0, 0, 1, 1])[:, None, None]
CANDIDATE_SCALES = np.array([1, 1, 0.84, 1, 1.19, 1, 1.41])[:, None, None]
# About what a stored codebook spends on each of these.
TIER_BITS, CELL_BITS, STEP_BITS, CENTRE_BITS = 5, 3, 4, 8


class Values(NamedTuple):
    coordinates: np.ndarray
    """float32 `[values, axes]`"""
    weights: np.ndarray
    may_code: np.ndarray
    copies: np.ndarray
    """How many values each stands for."""


@dataclass(frozen=True)
class Quantisers:
    """The first three are `[tiers, axes]`, in the units of the values' coordinates."""

    widths: np.ndarray
    centres: np.ndarray
    steps: np.ndarray
    prefixes: np.ndarray
    """Per tier. Infinite for one that has been given up."""

    @cached_property
    def tops(self) -> np.ndarray:
        return np.exp2(self.widths) - 1

    @cached_property
    def lows(self) -> np.ndarray:
        return self.centres - self.steps * self.tops / 2

    @cached_property
    def spreads(self) -> np.ndarray:
        """Per tier, the mean squared distance from its centre at random numbers."""
        return (np.square(self.steps) * (np.exp2(2 * self.widths) - 1)).sum(1) / 12

    def part(self, tiers: np.ndarray) -> "Quantisers":
        return Quantisers(self.widths[tiers], self.centres[tiers], self.steps[tiers], self.prefixes[tiers])

    def assigned(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Each value's best tier, and how much its next best would cost more."""
        # Being absent is like one more tier, without bits: the mean of what chance gives, with its variance on top.
        chances = np.exp2(-self.prefixes)
        chances[0] = 1 - chances[1:].sum()
        mean = chances @ self.centres
        spread = chances @ (np.square(self.centres - mean).sum(1) + self.spreads)
        rows = ((mean, self.lows), (0 * mean, self.steps), (0 * mean, self.tops))
        lows, steps, tops = (np.vstack(pair).T.astype(np.float32, order="C") for pair in rows)
        bits = np.append(0, self.prefixes + self.widths.sum(1))
        tiers, regrets = np.empty(len(values.weights), np.int64), np.empty(len(values.weights))
        _assign(*values[:3], lows, steps, tops, bits, spread, tiers, regrets)
        return tiers, regrets

    def numbers(self, coordinates: np.ndarray, tiers: np.ndarray) -> np.ndarray:
        lows, steps, tops = (each.astype(np.float32)[tiers] for each in (self.lows, self.steps, self.tops))
        return np.clip(np.rint((coordinates - lows) / np.maximum(steps, 1e-30)), 0, tops).astype(np.int32)


def fitted_tiers(values: Values, lengths: np.ndarray, axis_bits: float) -> Quantisers:
    """`lengths` are those of the stored axes, by which steps and centres are rounded. Each axis costs `axis_bits`."""
    tiers, quantisers = _first_tiers(values), None
    for left in reversed(range(ROUNDS)):
        used = np.union1d(0, tiers[tiers > 0])
        tiers = np.where(tiers > 0, used.searchsorted(tiers), tiers)
        earlier = quantisers.part(used) if quantisers else None
        quantisers = _refitted(values, tiers, earlier, lengths, axis_bits, whole=left < WHOLE_PREFIX_ROUNDS)
        if not left:
            break
        tiers, regrets = quantisers.assigned(values)
        if len(idle := _idle_tiers(quantisers, values, tiers, regrets)):
            quantisers = replace(quantisers, prefixes=quantisers.prefixes.copy())
            quantisers.prefixes[idle] = np.inf
            tiers = quantisers.assigned(values)[0]
    assert quantisers is not None
    return quantisers


def _first_tiers(values: Values) -> np.ndarray:
    """By how much is at stake and, among many with a like stake, by whether that comes from weight or from length."""
    squares = np.square(values.coordinates).sum(1)
    stakes = np.log2(np.maximum(values.weights * squares, 1))
    levels = np.where(values.may_code & (stakes > 1.5), np.minimum(stakes, 2 + stakes / 1.5).astype(int), 0)
    levels = np.minimum(levels, MAX_TIERS - 1)
    tiers, counts = 2 * levels, np.bincount(levels, values.copies)
    for level in (1 + np.flatnonzero(counts[1:] > 150))[: MAX_TIERS - 1 - np.count_nonzero(counts[1:])]:
        tiers[(levels == level) & (squares > np.median(squares[levels == level]))] += 1
    return np.where(levels > 0, tiers, ABSENT)


def _refitted(
    values: Values, tiers: np.ndarray, earlier: Quantisers | None, lengths: np.ndarray, axis_bits: float, *, whole: bool
) -> Quantisers:
    """For each tier and axis, the best of the candidates, each with or without a centre."""
    count, members = max(tiers.max(), 0) + 1, np.maximum(tiers, 0)
    weights, is_absent = values.weights * values.copies, tiers == ABSENT
    counts = np.bincount(members, values.copies * ~is_absent, count)
    totals = np.maximum(np.bincount(members, weights, count), 1e-30)[:, None]
    ones = np.ones((1, count, len(lengths)))
    sums, squares = _moments(values.coordinates, weights, members, 0 * ones, ones, 0 * ones)[3:, 0]
    means = sums / totals
    deviations = np.sqrt(np.maximum(squares / totals - np.square(means), 1e-60))
    if earlier is None:
        widths = np.rint(np.log2(1.1 * totals * np.square(deviations) / np.maximum(counts, 1)[:, None]) / 2)
        widths, centres, scales = np.clip(widths, 0, WIDEST).astype(int), means, deviations
    else:
        widths, centres = earlier.widths, earlier.centres
        scales = np.where(widths > 0, earlier.steps / NORMAL_STEPS[widths], deviations)
    widths = np.clip(widths + CANDIDATE_BITS, 0, WIDEST)
    widths[:, 0] = 0
    tops, steps = np.exp2(widths) - 1, scales * NORMAL_STEPS[widths] * CANDIDATE_SCALES
    levels, level_squares, products = _moments(
        values.coordinates, weights, members, centres - steps * tops / 2, steps, tops
    )[:3]

    # Least squares for the step alone, and for the step and the centre together.
    has_centre = np.array([0, 1])[:, None, None, None]
    variances = np.maximum(level_squares - has_centre * np.square(levels) / totals, 1e-6 * totals)
    steps = np.maximum(products - has_centre * levels * means, 0) / variances * (widths > 0)
    centres = has_centre * (means - steps * levels / totals)
    # Where there are numbers, they make up for rounding once they are chosen again.
    centres = np.where(widths > 0, centres, _rounded(centres, lengths))
    savings = centres * (2 * sums - centres * totals - 2 * steps * levels) + steps * (
        2 * products - steps * level_squares
    )
    savings -= counts[:, None] * widths + STEP_BITS * (widths > 0) + CENTRE_BITS * has_centre
    best = savings.reshape(2 * len(CANDIDATE_BITS), *means.shape).argmax(0)[None]
    widths, centres, steps, savings = (
        np.take_along_axis(
            np.broadcast_to(each, savings.shape).reshape(2 * len(CANDIDATE_BITS), *means.shape), best, 0
        )[0]
        for each in (widths, centres, steps, savings)
    )
    pays = savings.sum(0) > axis_bits + CELL_BITS * count
    fitted = Quantisers(widths * pays, _rounded(centres * pays, lengths), _rounded(steps * pays, lengths), counts)

    absent = weights * is_absent
    usual = (absent / (absent.sum() or 1)) @ values.coordinates
    errors = np.square(fitted.centres - usual).sum(1) + fitted.spreads
    damages = absent.sum() * np.maximum(errors - errors[0], 0)
    if earlier is None:
        counts[0] = counts.sum() / 2  # so that values can find out whether tier 0 pays
    prefixes = (whole_prefix_lengths if whole else prefix_lengths)(counts, damages)
    return replace(fitted, prefixes=np.where(counts > 0, prefixes, np.inf))


def _rounded(numbers: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.sign(numbers) * lengths * from_exponents(nearest_exponents(np.abs(numbers) / lengths))


def _idle_tiers(quantisers: Quantisers, values: Values, tiers: np.ndarray, regrets: np.ndarray) -> np.ndarray:
    """Those that do not pay for themselves. Few go at a time, since two alike each make the other look idle."""
    count, members = len(quantisers.prefixes), np.maximum(tiers, 0)
    # Where a tier goes, the others' prefixes get shorter by about this much for each of its values.
    savings = np.bincount(members, values.copies * (regrets - 0.35), count)
    cells = STEP_BITS * (quantisers.widths > 0) + CENTRE_BITS * (quantisers.centres != 0)
    savings -= TIER_BITS + cells.sum(1) + CELL_BITS * np.count_nonzero(cells.any(0))
    worst = 1 + savings[1:].argsort()[: max(1, count // 3)]
    return worst[savings[worst] < 0]


@kernel(fastmath={"reassoc", "contract", "nsz", "arcp"})
def _assign(
    coordinates: np.ndarray,
    weights: np.ndarray,
    may_code: np.ndarray,
    lows: np.ndarray,
    steps: np.ndarray,
    tops: np.ndarray,
    bits: np.ndarray,
    spread: float,
    tiers: np.ndarray,
    regrets: np.ndarray,
) -> None:
    """The tables are `[axes, choices]`, where the first choice is to be absent."""
    errors, inverses = np.empty(len(bits), np.float32), np.empty(steps.shape, np.float32)
    for axis in range(len(steps)):
        for choice in range(len(bits)):
            inverses[axis, choice] = 1 / steps[axis, choice] if steps[axis, choice] > 0 else 0
    for i in range(len(weights)):
        best = spread
        for axis in range(len(steps)):
            best += (coordinates[i, axis] - lows[axis, 0]) ** 2
        best, second, tiers[i], regrets[i] = best * weights[i], np.inf, ABSENT, 0
        if best <= 1 or not may_code[i]:  # no code is shorter than one bit
            continue
        for choice in range(len(bits)):
            errors[choice] = 0
        for axis in range(len(steps)):
            for choice in range(len(bits)):
                distance = coordinates[i, axis] - lows[axis, choice]
                number = min(max(np.rint(distance * inverses[axis, choice]), np.float32(0)), tops[axis, choice])
                errors[choice] += (distance - number * steps[axis, choice]) ** 2
        for choice in range(1, len(bits)):
            cost = weights[i] * errors[choice] + bits[choice]
            second = min(second, max(cost, best))
            if cost < best:
                best, tiers[i] = cost, choice - 1
        regrets[i] = min(second - best, 1e30)


@kernel(fastmath={"reassoc", "contract", "nsz", "arcp"}, error_model="numpy")
def _moments(
    coordinates: np.ndarray,
    weights: np.ndarray,
    tiers: np.ndarray,
    lows: np.ndarray,
    steps: np.ndarray,
    tops: np.ndarray,
) -> np.ndarray:
    """For `[candidates, tiers, axes]` quantisers, the weighted sums of q, q q, q x, x and x x.

    x is a coordinate, and q its number less the middle one.
    """
    sums = np.zeros((5, *lows.shape))
    for i in range(len(weights)):
        tier, weight = tiers[i], weights[i]
        for candidate in range(len(lows)):
            for axis in range(lows.shape[2]):
                at, x = (candidate, tier, axis), np.float64(coordinates[i, axis])
                q = min(max(np.rint((x - lows[at]) / steps[at]), 0), tops[at]) - tops[at] / 2
                sums[0, candidate, tier, axis] += weight * q
                sums[1, candidate, tier, axis] += weight * q * q
                sums[2, candidate, tier, axis] += weight * q * x
                sums[3, candidate, tier, axis] += weight * x
                sums[4, candidate, tier, axis] += weight * x * x
    return sums
