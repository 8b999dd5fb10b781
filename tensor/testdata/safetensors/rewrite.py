"""Reads a checkpoint with Python's safetensors, and writes it back with "w" doubled and tensors of other types added."""

import sys

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file


def main(source: str, target: str) -> None:
    tensors = load_file(source)
    with safe_open(source, framework="numpy") as file:
        metadata = file.metadata()
    for name, value in sorted(tensors.items()):
        print(name, value.dtype, value.shape)
    print(tensors["w"].tolist(), tensors["optimizer.w.step"], metadata)
    tensors["w"] = tensors["w"] * 2
    tensors["halves"] = np.array([1, -(2**-24), 65504], dtype=np.float16)
    tensors["doubles"] = np.array([0.1, -1e-40, 3e38], dtype=np.float64)
    tensors["integers"] = np.ones(3, dtype=np.int32)
    save_file(tensors, target, metadata=metadata)


if __name__ == "__main__":
    main(*sys.argv[1:])
