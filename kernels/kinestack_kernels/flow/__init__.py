"""Kernels of optical flow and its features.

They work on *planes*: float32 of shape (frames, planes, H + 2·MARGIN, W + 2·MARGIN). The margin
lets a stencil reach past the edge without a test. Unless a kernel says otherwise, a group is one
row of one frame, and the margin is left as it was.
"""
