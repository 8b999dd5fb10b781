"""Prints the results and gradients that PyTorch gives for the cases of pytorch_test.go.

usage: python operations.py > operations.json
"""

import itertools
import json
import math
from collections.abc import Callable

import torch
import torch.nn.functional as F

# The values that the Go test's dropout keeps.
KEPT = [False, True, True, False, False, False, False, True]


def wave(index: int, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.tensor([math.sin(1.7 * k * k + index) for k in range(math.prod(shape))]).reshape(shape)


def dropout(x: torch.Tensor) -> torch.Tensor:
    """The generators differ, so this tries seeds until PyTorch's keeps the same values."""
    for seed in itertools.count():
        torch.manual_seed(seed)
        y = F.dropout(x, 0.3)
        if (y != 0).tolist() == KEPT:
            break
    return y


def lstm(x: torch.Tensor, w: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
    layer = torch.nn.LSTM(3, 2, bias=False)
    outputs, _ = torch.func.functional_call(layer, {"weight_ih_l0": w, "weight_hh_l0": u}, (x,))
    return outputs


CASES: dict[str, tuple[list[tuple[int, ...]], Callable[..., torch.Tensor]]] = {
    "Sqrt": ([(7,)], lambda x: torch.sqrt(x + 1.5)),
    "Concat": ([(2, 1, 3), (2, 2, 3)], lambda a, b: torch.cat([a, b, a], -2)),
    "Conv2D": ([(2, 2, 4, 3), (3, 2, 3, 3), (3,)], lambda x, w, b: F.conv2d(x, w, b, 1, 1)),
    "Conv2D with a stride": ([(1, 2, 6, 5), (2, 2, 3, 2)], lambda x, w: F.conv2d(x, w, None, 2, 2)),
    "MaxPool2D": ([(1, 2, 5, 4)], lambda x: F.max_pool2d(x, 2, 2, 0)),
    "MaxPool2D with overlaps and ties": ([(2, 1, 4, 5)], lambda x: F.max_pool2d(x - x.detach() - 1, 3, 2, 1)),
    "Dropout": ([(8,)], dropout),
    "Apply": ([(5,), (5,)], torch.hypot),
    "LSTM": ([(4, 2, 3), (8, 3), (8, 2)], lstm),
}


def numbers(name: str) -> list[list[float]]:
    """Returns the result's shape, its values, and the gradient of each input."""
    shapes, function = CASES[name]
    inputs = [wave(i + 1, shape).requires_grad_() for i, shape in enumerate(shapes)]
    result = function(*inputs)
    gradients = torch.autograd.grad(result, inputs, wave(9, tuple(result.shape)))
    return [list(result.shape)] + [[round(x, 6) for x in t.flatten().tolist()] for t in (result, *gradients)]


if __name__ == "__main__":
    print("{\n" + ",\n".join(f" {json.dumps(name)}: {json.dumps(numbers(name))}" for name in CASES) + "\n}")
