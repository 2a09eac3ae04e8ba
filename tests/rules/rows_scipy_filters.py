"""Rows for `scipy.signal` and `scipy.ndimage`."""

import numpy as np
import scipy.ndimage as ndi
import scipy.signal as sg
from rows_linalg import both
from table import Row, normal, number, real, uniform

WITH_AXES = "scipy 1.15"
MODES = ("full", "same", "valid")
EDGES = (
    "reflect",
    "constant",
    "nearest",
    "mirror",
    "wrap",
    "grid-constant",
    "grid-mirror",
    "grid-wrap",
)


def joined(parts):
    return np.concatenate([np.ravel(part) for part in parts])


def stable(n):
    """Feedback coefficients, of which the first is not one."""
    return normal(n, then=lambda a: 0.15 * a + 1.5 * np.eye(n)[0])


def sections(rows):
    return np.concatenate([rows[:, :3], np.ones((len(rows), 1)), 0.2 * rows[:, 3:]], axis=1)


def convolutions(function):
    def forms(a, b):
        return joined(
            [function(a, b, mode, method) for mode in MODES for method in ("direct", "fft")]
        )

    return [
        both(forms, (5,), (2,)),
        Row(forms, (2,), (4,), single=False),
        Row(forms, (3, 4), (2, 3), single=False, complex=True),
        Row(forms, (2, 1), (4, 2), single=False),
        Row(forms, (1, 4), (1, 2), single=False),
        both(function, (), ()),
    ]


def by_fft(function):
    return [
        Row(function, (4,), (3,)),
        both(lambda a, b: joined([function(a, b, mode) for mode in MODES]), (3, 4), (2, 2)),
        both(lambda a, b: joined([function(a, b, mode, 1) for mode in MODES]), (2, 2), (2, 4)),
        Row(lambda a, b: joined([function(a, b, mode, -1) for mode in MODES]), (1, 4), (3, 2)),
    ]


def in_the_plane(function):
    def forms(a, b, fill):
        edges = ("fill", "wrap", "symm")
        return joined([function(a, b, mode, edge, fill) for mode in MODES for edge in edges])

    return [
        both(forms, (3, 4), (2, 3), real()),
        Row(forms, (2, 2), (4, 3), real(), single=False, complex=True),
        Row(lambda a, b: function(a, b, "same", "symm"), (2, 3), (6, 1), single=False),
    ]


def image_filters(function, along_one_axis):
    def edges(x, w, cval):
        return np.stack([function(x, w, mode=mode, cval=cval) for mode in EDGES])

    def long_kernel(x, w):
        return np.stack([along_one_axis(x, w, 0, mode=mode, origin=-2) for mode in EDGES[:5]])

    return [
        both(edges, (3, 4), (2, 3), real()),
        both(lambda x, w: function(x, w, origin=(-1, 1)), (3, 4), (2, 4)),
        Row(
            lambda x, w: function(x, w, np.float64, origin=(1, 0), axes=(2, 0)),
            (3, 2, 3),
            (2, 3),
            since=WITH_AXES,
        ),
        Row(
            lambda x, w: function(x, w, origin=(-1, 0), axes=(1, 0)),
            (3, 3),
            (2, 3),
            since=WITH_AXES,
        ),
        Row(function, (0, 2), (1, 2)),
        Row(along_one_axis, (2, 4), (3,)),
        both(long_kernel, (3, 2), (8,)),
    ]


def paddings(b, a, x):
    forms = [("odd", None), ("even", 3), ("constant", 2), (None, None)]
    return np.stack([sg.filtfilt(b, a, x, 0, kind, length) for kind, length in forms])


def stft_boundaries(x):
    kinds = ("zeros", "even", "odd", "constant", None)
    return joined([sg.stft(x, nperseg=5, noverlap=3, boundary=kind)[2] for kind in kinds])


def stft_options(x, window, fs):
    return sg.stft(x, fs, window, 4, 1, 7, "linear", False, None, False, 0, "psd")


def istft_options(z, window, fs):
    return sg.istft(z, fs, window, 3, 1, 4, False, False, 0, 1, "psd")


ROWS = [
    *convolutions(sg.convolve),
    *convolutions(sg.correlate),
    *by_fft(sg.fftconvolve),
    *by_fft(sg.oaconvolve),
    *in_the_plane(sg.convolve2d),
    *in_the_plane(sg.correlate2d),
    both(sg.lfilter, (2,), stable(3), (2, 5)),
    both(lambda b, a, x: sg.lfilter(b, a, x, 0), (3,), uniform(1, 2), (4, 2)),
    both(lambda b, a, x, zi: sg.lfilter(b, a, x, 0, zi), (3,), stable(2), (5, 2), (2, 1)),
    both(lambda b, a, x, zi: sg.lfilter(b, a, x, zi=zi), (2,), stable(4), (2,), (3,)),
    Row(lambda b, a, x, zi: sg.lfilter(b, a, x, zi=zi), (3,), stable(1), (4,), (2,)),
    both(lambda s, x: sg.sosfilt(sections(s), x), (2, 5), (6,)),
    both(lambda s, x, zi: sg.sosfilt(sections(s), x, 0, zi), (2, 5), (4, 2), (2, 2, 2)),
    both(sg.lfilter_zi, (2,), stable(3)),
    Row(sg.filtfilt, (2,), stable(2), (8,)),
    both(paddings, (2,), stable(3), (11, 1)),
    Row(lambda s, x: sg.sosfiltfilt(sections(s), x, padlen=3), (2, 5), (6,), since="scipy 1.17"),
    both(lambda x: sg.detrend(x, 0, bp=[2]) + sg.detrend(x, type="constant") ** 2, (6, 2)),
    both(stft_boundaries, (8,), covers=[sg.stft]),
    both(stft_options, (10, 2), real(4, low=0.5), real(low=1)),
    Row(lambda x: sg.stft(x, window=("tukey", 0.5)), (2, 6)),
    both(sg.istft, (3, 4)),
    both(lambda z: sg.istft(z, nperseg=5, noverlap=3), (2, 3, 4)),
    both(istft_options, (3, 4, 2), real(3, low=0.5), real(low=1)),
    Row(lambda s: sg.get_window(("gaussian", s[0]), 6), uniform(1, 2, 1)),
    *image_filters(ndi.correlate, ndi.correlate1d),
    *image_filters(ndi.convolve, ndi.convolve1d),
    Row(ndi.gaussian_filter, (3, 4), real(low=0.66, high=0.85), since="scipy 1.15"),
    Row(ndi.gaussian_filter, (3, 4), number(0.66, 0.85)),
    Row(
        lambda x, s, c: ndi.gaussian_filter(x, s, (3, 2), None, ("constant", "wrap"), c, radius=2),
        (3, 4),
        uniform(0.8, 1.2, 2),
        (),
    ),
    Row(lambda x: ndi.gaussian_filter(x, (0, 1.0), 1, truncate=2, axes=(2, 0)), (3, 2, 2)),
    both(lambda x, s: ndi.gaussian_filter1d(x, s, 0, 1), (4, 2), real(low=0.66, high=0.85)),
    both(ndi.uniform_filter, (3, 4)),
    Row(lambda x, c: ndi.uniform_filter(x, (2, 4), None, "constant", c, (0, -1)), (3, 4), ()),
    both(lambda x: ndi.uniform_filter1d(x, 2, 0, origin=-1), (3, 2)),
    Row(lambda x, c: ndi.median_filter(x, (2, 3), None, None, "constant", c), (3, 4), ()),
    Row(lambda x: ndi.rank_filter(x, 1, footprint=np.eye(3), mode="wrap"), (3, 4)),
    Row(lambda x: ndi.percentile_filter(x, 30, 4) + ndi.maximum_filter1d(x, 3, origin=1), (7,)),
    Row(lambda x: ndi.minimum_filter(x, 2) * ndi.maximum_filter(x, (1, 3)), (3, 4)),
    Row(lambda x, c: ndi.minimum_filter1d(x, 3, 0, mode="constant", cval=c), (3, 4), ()),
    Row(lambda x: ndi.grey_dilation(ndi.grey_erosion(x, 2), footprint=np.tri(2)), (3, 4)),
    Row(lambda x: sg.medfilt(x, 3), (7,)),
    both(ndi.laplace, (3, 4)),
    Row(
        lambda x, c: ndi.laplace(x, None, ("constant", "wrap"), c, axes=(2, 0)),
        (3, 2, 2),
        (),
        since=WITH_AXES,
    ),
]
