"""`cupyx.scipy.signal`. Its `lfilter_zi` gives another kind of state than SciPy's."""

from . import mirror_functions

mirror_functions(
    "signal",
    """
    choose_conv_method convolve convolve2d correlate correlate2d fftconvolve oaconvolve detrend
    filtfilt lfilter sosfilt stft istft
    """,
)
