"""Quantize queries. These are kernels only because a run of NumPy calls would outlast them."""

import numpy as np

from silo.arrays import Array, Floats
from silo.kernels.int8 import FINER
from silo.kernels.jit import brief, inline
from silo.kernels.registers import REACH

_LARGEST_SUM = 24_000
"""Values whose sizes add up to this need a weight of 128 at most, so int16 lanes hold them."""


@inline
def _peak(tokens: Floats, row: int) -> float:
    peak = 0.0
    for at in range(tokens.shape[1]):
        peak = max(peak, abs(tokens[row, at]))
    return peak


@brief
def normalize(tokens: Floats) -> int:
    """Move the float64 rows that are not all zero to the front, at unit length.

    Returns how many there are, or -1 if a value is not finite.
    """
    kept, dim = 0, tokens.shape[1]
    for row in range(len(tokens)):
        peak = _peak(tokens, row)
        if peak > 0:
            squares = 0.0
            for at in range(dim):
                tokens[kept, at] = tokens[row, at] / peak
                squares += tokens[kept, at] ** 2
            if not np.isfinite(squares):
                return -1
            scale = 1 / np.sqrt(squares)
            for at in range(dim):
                tokens[kept, at] *= scale
            kept += 1
        else:
            for at in range(dim):
                if tokens[row, at] != 0:
                    return -1
    return kept


@brief
def for_bits(tokens: Floats, codes: Array) -> tuple[float, int, int, float]:
    """Write codes within ±127 on one scale, such that `binary`'s int16 lanes cannot overflow.

    Returns the scale's step, the largest partial sum, the sum of all codes, and the noise: the
    scale of a score's error, given that like tokens meet one document token and err alike.
    """
    count, dim = tokens.shape
    peak = reach = 0.0
    for row in range(count):
        size = signed = 0.0
        for at in range(dim):
            size, signed = size + abs(tokens[row, at]), signed + tokens[row, at]
        peak, reach = max(peak, _peak(tokens, row)), max(reach, (size + abs(signed)) / 2)
    step = max(peak / 127, reach / (32_767 - dim / 2), 1e-12)
    total, variance, squares = 0, 0.0, np.empty(count)
    for row in range(count):
        for at in range(dim):
            codes[row, at] = np.rint(tokens[row, at] / step)
            total += codes[row, at]
        for other in range(row, -1, -1):
            product = np.int32(0)
            for at in range(dim):
                product = np.int32(product + np.int32(codes[row, at]) * np.int32(codes[other, at]))
            if other == row:
                squares[row] = product
                variance += product
            elif product > 0:
                variance += 2 * float(product) ** 3 / (squares[row] * squares[other])
    return step, int(reach / step), total, np.sqrt(variance) / 2


@brief
def for_sketch(codes: Array, alike: float) -> tuple[Array, Array, Array]:
    """Add up tokens whose cosine is above `alike`, and round each sum to multiples of a weight.

    Returns the sums as int16, the weights, and `BitScorer.shares`: a sum of more tokens counts for
    more. A sum's sizes add up to at most `REACH` weights.
    """
    count, dim = codes.shape
    sums, squares, groups = np.zeros((count, dim), np.int16), np.empty(count, np.int64), 0
    sizes, members = np.zeros(count, np.int64), np.zeros(count + 32, np.float32)
    for row in range(count):
        own = size = 0
        for at in range(dim):
            own, size = own + codes[row, at] * codes[row, at], size + abs(codes[row, at])
        nearest, best = groups, alike * np.sqrt(own)
        for group in range(groups):
            product = np.int32(0)
            for at in range(dim):
                product = np.int32(product + np.int32(codes[row, at]) * np.int32(sums[group, at]))
            along = product / np.sqrt(squares[group])
            if along > best and sizes[group] + size < _LARGEST_SUM:
                nearest, best = group, along
        groups, squares[nearest] = max(groups, nearest + 1), 0
        sizes[nearest] += size
        members[nearest] += 1
        for at in range(dim):
            sums[nearest, at] += codes[row, at]
            squares[nearest] += sums[nearest, at] * sums[nearest, at]
    weights = np.empty(groups, np.int32)
    for group in range(groups):
        weight, size = sizes[group] // (REACH + 20), REACH + 1
        while size > REACH:
            weight, size = weight + 1, 0
            inverse = np.float32(1 / weight)
            for at in range(dim):
                size += abs(int(np.rint(np.float32(sums[group, at]) * inverse)))
        for at in range(dim):
            sums[group, at] = np.int32(np.rint(np.float32(sums[group, at]) * inverse)) * weight
        weights[group] = weight
    return sums[:groups], weights, np.sqrt(members)


@brief
def for_records(tokens: Floats, fine: bool, lanes: Array, excess: Array, scales: Floats) -> None:
    """Fill the zeroed arguments of `int8.best_products`. `lanes` is its query, as int8."""
    step = 16 if fine else 32
    for row in range(len(tokens)):
        block, lane = row // step, row % step
        factor, squares = 127 / _peak(tokens, row), 0.0
        for at in range(tokens.shape[1]):
            exact = tokens[row, at] * factor
            value = np.rint(exact)
            lanes[block, at >> 2, lane, at & 3] = value
            excess[block, lane] += 128 * int(value)
            if fine:
                error = np.rint((exact - value) * FINER)
                lanes[block, at >> 2, lane + 16, at & 3] = error
                excess[block, lane + 16] += 128 * int(error)
                value += error / FINER
            squares += value * value
        scales[block, lane] = 1 / np.sqrt(squares)
