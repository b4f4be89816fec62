"""Eulerian magnification as a competent user would script it, with the whole video in memory."""

import cv2
import numpy as np
from scipy import signal


def eulerian(stack, band, gain, fps):
    """The second level of a Gaussian pyramid is filtered in time, enlarged, and added back."""
    small = np.stack([cv2.pyrDown(cv2.pyrDown(frame.astype(np.float32))) for frame in stack])
    sections = signal.butter(2, band, "bandpass", fs=fps, output="sos").astype(np.float32)
    changes = gain * signal.sosfiltfilt(sections, small, axis=0)
    out = np.empty_like(stack)
    top = np.iinfo(stack.dtype).max if stack.dtype.kind == "u" else np.inf
    for frame, change, target in zip(stack, changes, out, strict=True):
        target[...] = np.clip(frame + cv2.resize(change, frame.shape[::-1]), 0, top)
    return out
