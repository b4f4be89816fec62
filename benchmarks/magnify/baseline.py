"""Phase-based magnification as a competent user would script it on PyTorch."""

import torch
from torch.nn import functional


@torch.no_grad()
def on_plenoptic(stack, band, gain, fps, batch=1, device="cpu"):
    """Streamed, with a causal filter that costs less than kinestack's, and plenoptic's pyramid."""
    from plenoptic.process import SteerablePyramidFreq

    model = SteerablePyramidFreq(stack.shape[1:], height=4, order=3, is_complex=True)
    model = model.to(device, torch.float32)

    def analyse(frames):
        parts = model(frames[:, None])
        return [parts[level][:, 0] for level in range(4)], parts

    def synthesise(bands, parts):
        parts.update({level: band[:, None] for level, band in enumerate(bands)})
        return model.recon_pyr(parts)[:, 0]

    return _magnified(stack, band, gain, fps, batch, device, analyse, synthesise)


@torch.no_grad()
def on_torch(stack, band, gain, fps, batch, device):
    """The same, where plenoptic is not installed. The residuals are not computed."""
    from kinestack.pyramid.filters import bank

    filters = [torch.as_tensor(m, device=device) for m in bank(tuple(stack.shape[1:]), 4, 4).bands]

    def corners(spectra, masks):
        h, w = (side // 2 for side in masks.shape[1:])
        rows, columns = (torch.arange(-n, n, device=device).roll(n) for n in (h, w))
        return ..., rows[:, None] % spectra.shape[-2], columns % spectra.shape[-1]

    def analyse(frames):
        spectra = torch.fft.fft2(frames)
        bands = [torch.fft.ifft2(spectra[corners(spectra, m)][:, None] * m) for m in filters]
        return bands, (frames, bands)

    def synthesise(bands, original):
        total = torch.zeros_like(original[0], dtype=torch.complex64)
        for masks, new, old in zip(filters, bands, original[1], strict=True):
            total[corners(total, masks)] += (torch.fft.fft2(new - old) * masks).sum(1) / 2
        return original[0] + torch.fft.ifft2(total).real

    return _magnified(stack, band, gain, fps, batch, device, analyse, synthesise)


def _magnified(stack, band, gain, fps, batch, device, analyse, synthesise):
    stack = torch.as_tensor(stack)
    reference = [band.conj() for band in analyse(stack[:1].to(device).float())[0]]
    slow, fast = (1 - torch.e ** (-2 * torch.pi * edge / fps) for edge in band)
    states = [[torch.zeros_like(level[0].real) for _ in range(2)] for level in reference]
    taps = (
        torch.exp(-(torch.arange(-4.0, 5, device=device) ** 2) / 8).expand(4, 1, 1, 9).contiguous()
    )

    def blurred(images):
        images = functional.conv2d(images, taps, padding=(0, 4), groups=4)
        return functional.conv2d(images, taps.transpose(2, 3), padding=(4, 0), groups=4)

    out = torch.empty_like(stack)
    for frames, target in zip(stack.split(batch), out.split(batch), strict=True):
        bands, rest = analyse(frames.to(device).float())
        turned = []
        for level, first, (low, high) in zip(bands, reference, states, strict=True):
            phases = (level * first).angle()
            for phase in phases:
                torch.sub(high.lerp_(phase, fast), low.lerp_(phase, slow), out=phase)
            weights = level.abs() + 1e-6
            turn = gain * blurred(weights * phases) / blurred(weights)
            turned.append(level * torch.complex(turn.cos(), turn.sin()))
        target.copy_(synthesise(turned, rest).round().clamp(0, 255))
    return out
