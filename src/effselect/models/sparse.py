"""A dense layer on inputs that are mostly zero, as those after a trained ReLU are."""

import numpy as np
from torch import Tensor

from effselect.kernels import kernel

# With more inputs above zero than this, the plain product is faster.
MAX_DENSITY = 0.22
SAMPLE_ROWS = 16
_TOGETHER = 8


def is_sparse(inputs: Tensor) -> bool:
    sample = inputs[:SAMPLE_ROWS].detach().numpy()
    return int(np.count_nonzero(sample)) < MAX_DENSITY * sample.size


def sparse_linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`functional.linear` in fp32 on the processor, without gradients."""
    outputs = inputs.new_empty(len(inputs), len(weight))
    by_input = weight.detach().T.contiguous().numpy()  # PyTorch aligns it to cache lines; NumPy would not
    _add_rows(inputs.detach().contiguous().numpy(), by_input, bias.detach().numpy(), outputs.numpy())
    return outputs


@kernel(fastmath={"contract"})
def _add_rows(inputs: np.ndarray, by_input: np.ndarray, bias: np.ndarray, outputs: np.ndarray) -> None:
    places = np.zeros(inputs.shape[1] + _TOGETHER, np.uint32)
    scales = np.zeros(len(places), np.float32)
    for row in range(len(inputs)):
        count, output = np.uint32(0), outputs[row]
        for place in range(inputs.shape[1]):
            places[count] = place
            count += np.uint32(inputs[row, place] != 0)
        for n in range(count):
            scales[n] = inputs[row, places[n]]
        scales[count : count + _TOGETHER] = 0
        for column in range(len(output)):
            output[column] = bias[column]
        # Several rows of weights at once, so that the output is loaded and stored less often.
        for n in range(0, count, _TOGETHER):
            a, b, c, d = by_input[places[n]], by_input[places[n + 1]], by_input[places[n + 2]], by_input[places[n + 3]]
            e, f, g, h = (
                by_input[places[n + 4]],
                by_input[places[n + 5]],
                by_input[places[n + 6]],
                by_input[places[n + 7]],
            )
            sa, sb, sc, sd = scales[n], scales[n + 1], scales[n + 2], scales[n + 3]
            se, sf, sg, sh = scales[n + 4], scales[n + 5], scales[n + 6], scales[n + 7]
            for i in range(len(output)):
                first = output[i] + sa * a[i] + sb * b[i] + sc * c[i] + sd * d[i]
                output[i] = first + se * e[i] + sf * f[i] + sg * g[i] + sh * h[i]
