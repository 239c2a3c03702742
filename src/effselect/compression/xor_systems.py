"""Solving a sparse system over GF(2), in which each equation gives the XOR of four variables.

Peeling sets aside an equation that is the last to hold some variable, since that variable can satisfy it afterwards.
Where peeling is stuck, an equation is deferred. About a tenth are, and only they need Gaussian elimination. This is the
approximate triangulation of Richardson and Urbanke.

The loops take their arrays from the caller, as allocating them here would double the time to compile.
"""

import numpy as np

from effselect.kernels import kernel

_DEFERRED, _LIVE = -1, -2


def solution(variables: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray | None:
    """uint8 `[count]`, or None. `variables` is int32 `[equations, 4]`, in which `count` stands for a constant 0."""
    pivots, order = np.full(len(targets), _LIVE, np.int32), np.empty(len(targets), np.int32)
    scratch = np.zeros((5, count + 1), np.int32)
    deferred = _triangulate(variables, pivots, order, np.empty(variables.size, np.int32), *scratch)
    if deferred < 0:
        return None
    peeled, values = order[: len(order) - deferred], np.zeros(count + 1, np.uint8)
    if deferred:
        # Row v has a bit for each deferred equation that holds variable v. The last row has their targets.
        holders = np.zeros((count + 2, -(-deferred // 64)), np.int64)
        _substitute(variables, targets, pivots, peeled, holders)
        is_free = np.append(scratch[0] != 0, True)
        is_free[pivots[peeled]] = is_free[count] = False
        free = np.flatnonzero(is_free)
        owners = np.full(64 * holders.shape[1], count, np.int32)
        matrix = np.ascontiguousarray(holders[free].T)
        _eliminate(matrix, free, owners, np.zeros(len(matrix), np.int64), np.empty(len(free), np.int64))
        values[owners[np.unpackbits(matrix[:, -1].astype("<i8").view(np.uint8), bitorder="little") > 0]] = 1
        if values[count]:
            return None
    _back_substitute(variables, targets, pivots, peeled, values)
    return values[:count]


@kernel()
def _triangulate(
    variables: np.ndarray,
    pivots: np.ndarray,
    order: np.ndarray,
    earlier_uses: np.ndarray,
    last_uses: np.ndarray,
    degrees: np.ndarray,
    equation_xors: np.ndarray,
    singles: np.ndarray,
    doubles: np.ndarray,
) -> int:
    """Fills in each equation's pivot and the order of peeling. Returns how many are deferred, or -1 if it is hopeless.

    A use is `4 * equation + column + 1`, and a variable's uses form a linked list. `singles` and `doubles` are stacks
    of the variables that one or two live equations hold.
    """
    equations, count = len(pivots), len(degrees) - 1
    degrees[count] = 3
    for equation in range(equations):
        for column in range(4):
            variable = variables[equation, column]
            degrees[variable] += 1
            equation_xors[variable] ^= equation
            earlier_uses[4 * equation + column] = last_uses[variable]
            last_uses[variable] = 4 * equation + column + 1
    single_count = double_count = held = peeled = deferred = first_live = 0
    for variable in range(count):
        singles[single_count], doubles[double_count] = variable, variable
        single_count += degrees[variable] == 1
        double_count += degrees[variable] == 2
        held += degrees[variable] > 0

    while peeled + deferred < equations:
        equation = -1
        if single_count:
            single_count -= 1
            variable = singles[single_count]
            if degrees[variable] != 1:
                continue
            equation = equation_xors[variable]
            pivots[equation], order[peeled] = variable, equation
            peeled += 1
        else:
            if deferred == 0 and held < equations - peeled:
                return -1
            most_freed = 0
            while double_count and equation < 0:
                double_count -= 1
                use = last_uses[doubles[double_count]]
                while use and degrees[doubles[double_count]] == 2:
                    holder, freed = (use - 1) >> 2, 0
                    if pivots[holder] == _LIVE:
                        for column in range(4):
                            freed += degrees[variables[holder, column]] == 2
                    if freed > most_freed:
                        equation, most_freed = holder, freed
                    use = earlier_uses[use - 1]
            if equation < 0:
                while pivots[first_live] != _LIVE:
                    first_live += 1
                equation = first_live
            pivots[equation] = _DEFERRED
            deferred += 1
        for column in range(4):
            variable = variables[equation, column]
            degrees[variable] -= 1
            equation_xors[variable] ^= equation
            singles[single_count], doubles[double_count] = variable, variable
            single_count += degrees[variable] == 1
            double_count += degrees[variable] == 2
            held -= degrees[variable] == 0
    return deferred


@kernel()
def _substitute(
    variables: np.ndarray, targets: np.ndarray, pivots: np.ndarray, peeled: np.ndarray, holders: np.ndarray
) -> None:
    """Rewrites the deferred equations without the pivots."""
    last, bit = len(holders) - 1, 0
    for equation in range(len(pivots)):
        if pivots[equation] == _DEFERRED:
            for column in range(4):
                holders[variables[equation, column], bit >> 6] ^= 1 << (bit & 63)
            holders[last, bit >> 6] ^= targets[equation] << (bit & 63)
            bit += 1
    for equation in peeled:
        pivot, target = pivots[equation], -np.int64(targets[equation])
        first, second = variables[equation, 0], variables[equation, 1]
        third, fourth = variables[equation, 2], variables[equation, 3]
        for word in range(holders.shape[1]):
            bits = holders[pivot, word]
            holders[first, word] ^= bits
            holders[second, word] ^= bits
            holders[third, word] ^= bits
            holders[fourth, word] ^= bits
            holders[last, word] ^= bits & target


@kernel()
def _eliminate(matrix: np.ndarray, free: np.ndarray, owners: np.ndarray, taken: np.ndarray, masks: np.ndarray) -> None:
    """Writes the last column of `matrix`, `[words, columns]`, in terms of the others, as the simplex method pivots.

    Each column in turn replaces a unit vector of the basis, and its variable becomes that bit's owner.
    """
    words, columns = matrix.shape
    for column in range(columns - 1):
        word = bit = 0
        while word < words and matrix[word, column] & ~taken[word] == 0:
            word += 1
        if word == words:
            continue
        while (matrix[word, column] & ~taken[word]) >> bit & 1 == 0:
            bit += 1
        taken[word] |= 1 << bit
        matrix[word, column] ^= 1 << bit
        owners[64 * word + bit] = free[column]
        later = matrix[word, column + 1 :]
        for place in range(len(later)):
            masks[place] = -(later[place] >> bit & 1)
        for word in range(words):
            bits, later = matrix[word, column], matrix[word, column + 1 :]
            for place in range(len(later)):
                later[place] ^= bits & masks[place]


@kernel()
def _back_substitute(
    variables: np.ndarray, targets: np.ndarray, pivots: np.ndarray, peeled: np.ndarray, values: np.ndarray
) -> None:
    for place in range(len(peeled) - 1, -1, -1):
        equation = peeled[place]
        value = targets[equation]
        for column in range(4):
            value ^= values[variables[equation, column]]
        values[pivots[equation]] = value
