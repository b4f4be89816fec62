"""The definitions, written plainly in float64, for the engine to be tested against."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def centred(stack, mask=None):
    """X, as (N, M), and the frame means."""
    x = np.asarray(stack, np.float64)
    x = x.reshape(len(x), -1) if mask is None else x[:, mask]
    means = x.mean(axis=1)
    return x - means[:, None], means


def covariance(stack, mask=None):
    x, _ = centred(stack, mask)
    return x @ x.T / (x.shape[1] - 1)


def pca(stack, mask=None):
    """Eigenvalues and eigenvectors by the SVD, which never forms the covariance."""
    x, _ = centred(stack, mask)
    vectors, singular, _ = np.linalg.svd(x, full_matrices=x.shape[1] < len(x))
    values = np.pad(singular**2 / (x.shape[1] - 1), (0, len(x) - len(singular)))
    return values, vectors


def as_images(rows, shape, mask=None):
    if mask is None:
        return rows.reshape(-1, *shape)
    images = np.full((len(rows), *shape), np.nan)
    images[:, mask] = rows
    return images


def filtered(stack, vectors, ranks, mask=None):
    basis = vectors[:, list(ranks)]
    return as_images(basis @ (basis.T @ centred(stack, mask)[0]), stack.shape[1:], mask)


def ratio(a, b):
    return np.divide(a, b, out=np.full(np.shape(a), np.nan), where=b != 0)


def windows(image, size):
    """The mean and the std of each window, without what is NaN or past the edge."""
    views = sliding_window_view(np.pad(image, size // 2, constant_values=np.nan), (size, size))
    inside = views[~np.isnan(image)]
    mean, std = np.full((2, *image.shape), np.nan)
    mean[~np.isnan(image)] = np.nanmean(inside, axis=(1, 2))
    std[~np.isnan(image)] = np.nanstd(inside, axis=(1, 2))
    return mean, std


def maps(stack, sequence=None, mask=None, weights=(1,) * 5, frame=None, window=5):
    """All ten maps of `stack`, or of its filtered `sequence`."""
    original = np.array(stack, np.float64)
    if mask is not None:
        original[:, ~mask] = np.nan
    x, lit = original, original
    if sequence is not None:
        x, lit = sequence, sequence + centred(stack, mask)[1][:, None, None]
    frame = len(x) // 2 if frame is None else frame
    change, both = np.abs(np.diff(x, axis=0)), original[1:] + original[:-1]
    lagged = [p * np.abs(x[lag:] - x[:-lag]).sum(axis=0) for lag, p in enumerate(weights, 1)]
    result = {
        "mean": lit.mean(axis=0),
        "std": x.std(axis=0),
        "snr": ratio(lit.mean(axis=0), lit.std(axis=0)),
        "contrast": ratio(x.std(axis=0), original.mean(axis=0)),
        "range": np.ptp(x, axis=0),
        "avd": change.mean(axis=0),
        "fujii": np.divide(change, both, out=np.zeros(change.shape), where=both != 0).sum(axis=0),
        "gd": sum(np.abs(x[k + 1 :] - x[k]).sum(axis=0) for k in range(len(x))),
        "wgd": sum(lagged),
        "lasca": ratio(windows(x[frame], window)[1], windows(original[frame], window)[0]),
    }
    return {k: v if mask is None else np.where(mask, v, np.nan) for k, v in result.items()}


def correlation_area(stack, mask=None):
    x = as_images(centred(stack, mask)[0], stack.shape[1:], mask)
    d = np.diff(x, axis=0)
    padded = np.pad(d, ((0, 0), (3, 3), (3, 3)), constant_values=np.nan)
    _, height, width = d.shape
    lags = [(row, column) for row in range(7) for column in range(7)]
    products = [np.nanmean(d * padded[:, r : r + height, c : c + width]) for r, c in lags]
    return np.sum(np.square(products)) / np.nanmean(d * d) ** 2


def auc(image, truth):
    """The area under the ROC curve, whichever way the image separates the classes."""
    from sklearn.metrics import roc_auc_score

    area = roc_auc_score(truth.ravel(), image.ravel())
    return max(area, 1 - area)


def assert_close(actual, expected, tolerance, name=""):
    """Equal to `tolerance` of the largest expected value, with NaN in the same places."""
    assert actual.shape == expected.shape, name
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected), err_msg=name)
    scale = np.abs(np.nan_to_num(expected)).max(initial=0)
    error = np.abs(np.nan_to_num(actual - expected)).max(initial=0)
    assert error <= tolerance * scale, f"{name}: off by {error:.2g} of at most {scale:.2g}"


def assert_same_maps(actual, expected):
    assert_close(actual.pca.eigenvalues, expected.pca.eigenvalues, 1e-14)
    assert_close(actual.eigenvalue_errors, expected.eigenvalue_errors, 1e-5)
    for sequence, maps in expected.maps.items():
        for name, image in maps.items():
            assert_close(actual.maps[sequence][name], image, 1e-5, f"{sequence} {name}")


def extra_maps(stack, power=3, threshold=5):
    """The six maps that are computed on request."""
    x = np.asarray(stack, np.float64)
    d, away, k = np.diff(x, axis=0), x - x.mean(axis=0), np.arange(1, len(x))
    variance = np.where(np.ptp(x, axis=0) > 0, x.var(axis=0), 0)
    return {
        "inertia": (d**2).mean(axis=0),
        "rvd": d.mean(axis=0),
        "ptd": (np.abs(d) ** power).mean(axis=0),
        "mhi": 255 * np.tensordot(k, np.abs(d) > threshold, 1) / k.sum(),
        "skewness": ratio((away**3).mean(axis=0), variance**1.5),
        "kurtosis": ratio((away**4).mean(axis=0), variance**2),
    }
