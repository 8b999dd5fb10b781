"""Three models with random weights, whose inputs change shape from step to step.

They keep to operations that have deterministic kernels, so two runs must give the same losses to the last bit.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

Batch = tuple[Tensor, Tensor]  # inputs and labels
CLASSES = 128


class Attention(nn.Module):
    """A transformer's block. Its scores are a tensor, and grow with the square of the length."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // 64
        self.before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.before(x).unflatten(2, (3, self.heads, 64)).permute(2, 0, 3, 1, 4)
        weights = (query @ key.mT / 8).softmax(-1)
        x = x + self.after((weights @ value).transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Model(nn.Module):
    """Takes a batch, and returns its loss."""

    sizes: tuple[int, ...]  # of the dimension that varies, in the order of the steps

    def batch(self, count: int, size: int) -> Batch:
        raise NotImplementedError

    def logits(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        # A graph cannot capture autocast's cache of weights.
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            return functional.cross_entropy(self.logits(inputs), labels)


def random_labels(count: int) -> Tensor:
    return torch.randint(CLASSES, (count,), device="cuda")


class Transformer(Model):
    """Labels each token of texts of varying length."""

    sizes = (96, 160, 128, 232, 72, 200, 256, 184)
    words = 8192

    def __init__(self, depth: int, width: int) -> None:
        super().__init__()
        blocks = [Attention(width) for _ in range(depth)]
        self.layers = nn.Sequential(nn.Embedding(self.words, width), *blocks, nn.Linear(width, self.words))

    def batch(self, count: int, size: int) -> Batch:
        tokens = torch.randint(self.words, (count, size), device="cuda")
        return tokens, tokens.flatten() // 2

    def logits(self, inputs: Tensor) -> Tensor:
        return self.layers(inputs).flatten(0, 1)


class ConvNet(Model):
    """Classifies images of varying resolution."""

    sizes = (128, 192, 160, 224)  # few, since cuDNN makes plans for each

    def __init__(self, depth: int, width: int) -> None:
        super().__init__()
        self.layers, channels = nn.Sequential(), 3
        for i in range(depth):
            wider = min(width, 64 << i // 2)
            convolution = nn.Conv2d(channels, wider, 3, stride=2 - i % 2, padding=1, bias=False)
            self.layers.extend([convolution, nn.BatchNorm2d(wider), nn.ReLU()])
            channels = wider
        self.head = nn.Linear(channels, CLASSES)

    def batch(self, count: int, size: int) -> Batch:
        return torch.randn(count, 3, size, size, device="cuda"), random_labels(count)

    def logits(self, inputs: Tensor) -> Tensor:
        return self.head(self.layers(inputs).mean((2, 3)))


class PointNet(Model):
    """Classifies clouds with a varying number of points."""

    sizes = (700, 1100, 900, 1600, 500, 1300, 2000, 1500)

    def __init__(self, depth: int, width: int) -> None:
        super().__init__()
        self.layers, features = nn.Sequential(), 3
        for i in range(depth):
            wider = width * (i + 1) // depth
            self.layers.extend([nn.Linear(features, wider), nn.GELU()])
            features = wider
        self.head = nn.Linear(features, CLASSES)

    def batch(self, count: int, size: int) -> Batch:
        return torch.randn(count, size, 3, device="cuda"), random_labels(count)

    def logits(self, inputs: Tensor) -> Tensor:
        return self.head(self.layers(inputs).amax(1))


class Scale(NamedTuple):
    depth: int
    width: int
    batch: int
    rounds: int  # through the sizes; the first is not timed


FULL, SHORT = Scale(depth=6, width=384, batch=64, rounds=6), Scale(depth=1, width=64, batch=2, rounds=2)
MODELS = {"transformer": Transformer, "convnet": ConvNet, "pointnet": PointNet}


def make(name: str, scale: Scale) -> Model:
    torch.manual_seed(1)
    model: Model = MODELS[name](scale.depth, scale.width).cuda()
    return model
