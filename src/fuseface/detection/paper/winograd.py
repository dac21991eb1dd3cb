"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray 2016).

It takes a quarter of the multiplications, and on a CPU in 32-bit floats about half the time.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_INPUT = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = (
    torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_OUTPUT = torch.tensor(
    [[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
_INPUT_2D, _KERNEL_2D, _OUTPUT_2D = (torch.kron(m, m) for m in (_INPUT, _KERNEL, _OUTPUT))
_TILE_BATCH_SIZE = 256  # More would not fit in the CPU cache.


class WinogradConv(nn.Module):
    """Replaces a convolution with a stride and a padding of 1, for inference only."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        out_channels, in_channels = weight.shape[:2]
        kernels = _KERNEL_2D @ weight.permute(2, 3, 1, 0).reshape(9, -1)
        self._kernels, self._bias = kernels.view(36, in_channels, out_channels), bias

    def forward(self, feature_maps: Tensor) -> Tensor:
        batch_size, _, height, width = feature_maps.shape
        rows, columns = -(-height // 4), -(-width // 4)
        # NumPy asks for huge pages, and so fills a large array faster.
        shape = (batch_size, 4 * rows, 4 * columns, len(self._bias))
        result = torch.from_numpy(np.empty(shape, np.float32))
        rows_per_batch = max(_TILE_BATCH_SIZE // columns, 1)
        images_per_batch = max(rows_per_batch // rows, 1)
        for images, results in zip(
            feature_maps.split(images_per_batch), result.split(images_per_batch), strict=True
        ):
            for top in range(0, 4 * rows, 4 * rows_per_batch):
                bottom = min(top + 4 * rows_per_batch, 4 * rows)
                pixels = images[:, :, max(top - 1, 0) : bottom + 1].permute(0, 2, 3, 1)
                padding = (1, 4 * columns + 1 - width, int(top == 0), max(bottom + 1 - height, 0))
                self._convolve(functional.pad(pixels, (0, 0, *padding)), results[:, top:bottom])
        return result[:, :height, :width].permute(0, 3, 1, 2)

    def _convolve(self, padded: Tensor, result: Tensor) -> None:
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4)  # (B, rows, columns, C, 6, 6)
        transformed = _INPUT_2D @ tiles.permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
        products = torch.bmm(transformed.view(36, -1, padded.shape[-1]), self._kernels)
        blocks = (_OUTPUT_2D @ products.view(36, -1)).view(4, 4, *tiles.shape[:3], -1)
        target = result.unflatten(2, (-1, 4)).unflatten(1, (-1, 4))
        torch.add(blocks.permute(2, 3, 0, 4, 1, 5), self._bias, out=target)
