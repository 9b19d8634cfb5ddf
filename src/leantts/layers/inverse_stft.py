"""The inverse short-time Fourier transform, in operations that every device and ONNX have."""

import torch
from torch import Tensor
from torch.nn import functional as F


def inverse_stft(spectrum: Tensor, size: int, hop: int) -> Tensor:
    """`torch.istft` with a Hann window. torch's own synchronises a GPU and cannot be traced."""
    window = torch.hann_window(size, device=spectrum.device)

    def overlap_add(frames: Tensor, weights: Tensor) -> Tensor:
        kernel = weights.diag()[:, None]
        return F.conv_transpose1d(frames, kernel, stride=hop, padding=size // 2)[:, 0]

    frames = torch.fft.irfft(spectrum, size, dim=1)
    envelope = overlap_add(torch.ones_like(frames[:1]), window.square())
    return overlap_add(frames, window) / envelope
