"""SuperPoint's topology at a fraction of its width, and its export under Magic Leap's tensor names."""

import torch
from torch import Tensor, nn
from torch.nn import functional

CELL = 8


class Conv(nn.Module):  # type: ignore[misc, unused-ignore]  # torch is untyped where it is not installed
    """A convolution whose kernel is stored as a matrix, the only shape that Muon optimises."""

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        self.size = size
        fan_in = size * size * inputs
        self.matrix = nn.Parameter(torch.randn(outputs, fan_in) / fan_in**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def kernel(self) -> Tensor:
        return self.matrix.view(len(self.matrix), self.size, self.size, -1).permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv2d(x, self.kernel(), self.bias, padding=self.size // 2)

    def folded(self) -> tuple[Tensor, Tensor]:
        """Return the weight and bias of the plain convolution that does this layer's work."""
        return self.kernel(), self.bias


class Block(Conv):
    """A 3x3 convolution, optional pooling, batch norm and ReLU.

    The norm learns no gain, so it is increasing and commutes with the pooling. Pooling first
    leaves it a quarter of the pixels and still exports as convolution, ReLU, pooling.
    """

    def __init__(self, inputs: int, outputs: int, *, pool: bool = False) -> None:
        super().__init__(inputs, outputs, 3)
        self.pool = pool
        self.mean = nn.Buffer(torch.zeros(outputs))
        self.variance = nn.Buffer(torch.ones(outputs))
        if inputs > 1:
            # Passing the input through at first lets exact positions reach the detector much sooner.
            with torch.no_grad():
                self.matrix /= 2
                self.kernel()[:, :, 1, 1] += torch.eye(outputs, inputs)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.conv2d(x, self.kernel(), padding=1)
        if self.pool:
            x = functional.max_pool2d(x, 2)
        gain = torch.ones_like(self.bias)
        return functional.batch_norm(
            x, self.mean, self.variance, gain, self.bias, self.training, 0.01
        ).relu_()

    def folded(self) -> tuple[Tensor, Tensor]:
        scale = (self.variance + 1e-5).rsqrt()
        return self.kernel() * scale.view(-1, 1, 1, 1), self.bias - self.mean * scale


class Network(nn.Module):  # type: ignore[misc, unused-ignore]  # torch is untyped where it is not installed
    """Widths are multiples of 16 where they can be, the block size of ONNX Runtime's AVX-512 kernels."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1a, self.conv1b = Block(1, 6), Block(6, 16, pool=True)
        self.conv2a, self.conv2b = Block(16, 16), Block(16, 16, pool=True)
        self.conv3a, self.conv3b = Block(16, 32), Block(32, 48, pool=True)
        self.conv4a, self.conv4b = Block(48, 64), Block(64, 64)
        self.convPa, self.convPb = Block(64, 64), Conv(64, CELL * CELL + 1, 1)
        self.convDa, self.convDb = Block(64, 128), Conv(128, 64, 1)
        with torch.no_grad():
            # Start with edge filters that ignore brightness, and with most cells empty.
            self.conv1a.matrix -= self.conv1a.matrix.mean(1, keepdim=True)
            self.convPb.bias[-1] = 5

    def forward(self, gray: Tensor) -> tuple[Tensor, Tensor]:
        """Map (B, 1, H, W) in 0 to 1 to logits (B, 65, H/8, W/8) and descriptors (B, 64, H/8, W/8)."""
        x = self.conv1b(self.conv1a(gray).contiguous(memory_format=torch.channels_last))
        x = self.conv2b(self.conv2a(x))
        x = self.conv3b(self.conv3a(x))
        x = self.conv4b(self.conv4a(x))
        return self.convPb(self.convPa(x)).float(), self.convDb(self.convDa(x)).float()

    def export(self) -> dict[str, Tensor]:
        tensors = {}
        for name, layer in self.named_children():
            assert isinstance(layer, Conv)
            for kind, tensor in zip(("weight", "bias"), layer.folded(), strict=True):
                tensors[f"{name}.{kind}"] = tensor.detach().half().contiguous()
        return tensors


def score_maps(logits: Tensor) -> Tensor:
    """Map logits (B, 65, H/8, W/8) to keypoint probabilities (B, H, W)."""
    return functional.pixel_shuffle(logits.softmax(1)[:, :-1], CELL)[:, 0].contiguous()


def sample_descriptors(dense: Tensor, points: Tensor) -> Tensor:
    """Read unit descriptors (N, D) from one image's map (D, H/8, W/8) at points (N, 2), in pixels."""
    width_height = torch.tensor([dense.shape[2], dense.shape[1]]) * CELL
    grid = (2 * (points + 0.5) / width_height - 1).view(1, 1, -1, 2)
    sampled = functional.grid_sample(functional.normalize(dense, dim=0)[None], grid, align_corners=False)
    return functional.normalize(sampled[0, :, 0].T, dim=1)
