"""Eulerian magnification of motion as a competent user would script it."""

import cv2
import numpy as np


def eulerian(stack, band, gain, fps, levels=4):
    """Streamed, with the paper's two running means, which cost less than kinestack's filter."""
    slow, fast = (1 - np.exp(-2 * np.pi * edge / fps) for edge in band)
    out, means = np.empty_like(stack), {}
    top = np.iinfo(stack.dtype).max if stack.dtype.kind == "u" else np.inf
    for frame, target in zip(stack, out, strict=True):
        images = [frame.astype(np.float32)]
        for _ in range(levels):
            images.append(cv2.pyrDown(images[-1]))
        change = np.zeros_like(images[-1])
        for level in reversed(range(levels)):
            size = images[level].shape[::-1]
            detail = images[level] - cv2.pyrUp(images[level + 1], dstsize=size)
            low, high = means.get(level) or means.setdefault(level, (detail.copy(), detail.copy()))
            cv2.accumulateWeighted(detail, low, slow)
            cv2.accumulateWeighted(detail, high, fast)
            share = np.float32(gain * 2.0 ** (level + 1 - levels))
            change = cv2.pyrUp(change, dstsize=size) + share * (high - low)
        target[...] = np.clip(images[0] + change, 0, top)
    return out
