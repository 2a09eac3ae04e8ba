"""Rows for `numpy.fft` and `scipy.fft`: odd and even lengths, cut and padded, with each norm."""

import numpy as np
import scipy.fft
from table import Row, uniform

NORMS = (None, "backward", "ortho", "forward")


def along_one_axis(transform, complex):
    def lengths(x):
        return np.concatenate([transform(x, n, norm=norm) for n in (3, 4, 5, 8) for norm in NORMS])

    return [
        Row(transform, (2, 4), complex=complex),
        Row(lengths, (5,), complex=complex),
        Row(lambda x: transform(x, axis=0), (5, 2), single=False),
    ]


def along_several_axes(transform, complex):
    def forms(x):
        shapes = [((3, 4), (2, 0)), ((5, 2), (0, 1)), ((2, -1), (-1, 1)), (None, (1, 0))]
        parts = [transform(x, *shape, norm) for shape, norm in zip(shapes, NORMS, strict=True)]
        return np.concatenate([part.ravel() for part in parts])

    return [Row(transform, (2, 2, 3), complex=complex), Row(forms, (3, 3, 2), complex=complex)]


def trigonometric(transform, several):
    def types(x):
        kinds = [(kind, norm) for kind in (1, 2, 3, 4) for norm in NORMS[1:]]
        return np.stack([transform(x, kind, norm=norm) for kind, norm in kinds])

    def orthogonalised_or_not(x):
        forms = [("ortho", False), ("backward", True)]
        return np.concatenate(
            [
                transform(x, kind, n, 0, norm, orthogonalize=orthogonal)
                for kind, n in zip((1, 2, 3, 4), (5, 3, 6, 2), strict=True)
                for norm, orthogonal in forms
            ]
        )

    return [
        Row(transform, (2, 3)),
        Row(types, (4,), complex=True),
        Row(orthogonalised_or_not, (4, 2), single=False),
        Row(several, (2, 3)),
        Row(lambda x: several(x, 3, (2, 4), (2, 0), "forward"), (3, 2, 3), single=False),
    ]


def rows_of(library):
    rows = [
        Row(library.fftshift, (3, 4), complex=True),
        Row(lambda x: library.fftshift(x, 0) + library.ifftshift(x, axes=(1,)) ** 2, (3, 3)),
    ]
    for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
        rows += along_one_axis(getattr(library, name), name not in ("rfft", "ihfft"))
    for name in ("fft2", "fftn", "ifft2", "ifftn", "rfft2", "rfftn", "irfft2", "irfftn"):
        rows += along_several_axes(getattr(library, name), not name.startswith("r"))
    return rows


ROWS = [
    *rows_of(np.fft),
    *rows_of(scipy.fft),
    Row(np.fft.rfft, (0, 4)),
    Row(lambda d: np.fft.fftfreq(5, d[0]) + np.fft.rfftfreq(8, d=d[1]), uniform(1, 2, 2)),
    Row(lambda d: scipy.fft.fftfreq(5, d[0]) + scipy.fft.rfftfreq(8, d=d[1]), uniform(1, 2, 2)),
    Row(lambda x: scipy.fft.rfftn(x, (4,), overwrite_x=True, workers=1), (2, 3)),
    Row(lambda x: scipy.fft.irfftn(x, 5, 0), (2, 3), complex=True),
    *trigonometric(scipy.fft.dct, scipy.fft.dctn),
    *trigonometric(scipy.fft.idct, scipy.fft.idctn),
    *trigonometric(scipy.fft.dst, scipy.fft.dstn),
    *trigonometric(scipy.fft.idst, scipy.fft.idstn),
]
