"""The transform and the spectrum as a competent user would script them on PyTorch."""

import numpy as np
import torch


def plenoptic_transform(size, levels=4, device="cpu"):
    """A function from (T, H, W) frames to all coefficients, with the bands as (T, K, h, w)."""
    from plenoptic.process import SteerablePyramidFreq

    model = SteerablePyramidFreq(size, height=levels, order=3, is_complex=True).to(
        device, torch.float32
    )
    return lambda frames: {key: value[:, 0] for key, value in model(frames[:, None]).items()}


def torch_transform(size, device):
    """The same bands in plain PyTorch, with no residuals."""
    from kinestack.pyramid.filters import bank

    filters = [torch.as_tensor(masks, device=device) for masks in bank(size, 4, 4).bands]

    def transform(frames):
        spectra, bands = torch.fft.fft2(frames)[:, None], {}
        for level, masks in enumerate(filters):
            bands[level] = torch.fft.ifft2(spectra * masks)
            h, w = (side // 4 for side in spectra.shape[2:])
            spectra = torch.cat([spectra[:, :, :h], spectra[:, :, -h:]], 2)
            spectra = torch.cat([spectra[..., :w], spectra[..., -w:]], 3)
        return bands

    return transform


@torch.no_grad()
def pyramid(stack, transform, batch):
    return [transform(part.float()) for part in torch.as_tensor(stack).split(batch)]


@torch.no_grad()
def spectrum(stack, transform, batch, device="cpu"):
    """The mean power of A²-weighted phase changes, pooled in cells of 8 pixels."""
    stack = torch.as_tensor(stack)
    reference = transform(stack[:1].to(device).float())
    levels = [key for key in reference if isinstance(key, int)]
    energies = [reference[level].abs() ** 2 for level in levels]

    def pooled(images):
        cells = (torch.nn.functional.avg_pool2d(a, 8 >> level) for level, a in enumerate(images))
        return torch.cat([a.flatten(1) for a in cells], 1)

    weights, signals = pooled(energies)[0], []
    for part in stack.split(batch):
        bands = transform(part.to(device).float())
        changes = ((bands[level] * reference[level].conj()).angle() for level in levels)
        signals.append(pooled([e * c for e, c in zip(energies, changes, strict=True)]) / weights)
    signals = torch.cat(signals)
    signals = (signals - signals.mean(0)) * torch.hann_window(len(stack), device=device)[:, None]
    power = torch.fft.rfft(signals, dim=0).abs() ** 2 @ weights
    return np.fft.rfftfreq(len(stack)), power.cpu().numpy()


def pyidi_points(frames, points, size, folder):
    """(T, P, 2) displacements right and down, by pyidi's compiled Lucas-Kanade as it comes."""
    import pyidi

    method = pyidi.LucasKanade(pyidi.VideoReader(frames, root=str(folder)))
    method.set_points(np.array(points))
    method.configure(roi_size=(size, size), verbose=0, show_pbar=False)
    return method.get_displacements(autosave=False).transpose(1, 0, 2)[..., ::-1]
