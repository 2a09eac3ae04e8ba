"""What only computes on a table of constants, so that typed code may have it done beforehand."""

import pandas as pd

from ..helpers import table_classes

_STATISTICS = "count first last max mean median min nunique quantile size std sum var cumsum"
_METHODS = """
    abs all any argmax argmin argsort astype between clip copy corr cov cumprod diff drop
    drop_duplicates dropna eq factorize ffill bfill fillna ge get groupby gt head idxmax idxmin
    interpolate isin isna isnull item items keys le lt ne nlargest notna notnull
    nsmallest pct_change pivot prod rank reindex reset_index rolling round set_index shift
    sort_index sort_values squeeze tail to_dict to_frame to_list to_numpy tolist transpose unique
    unstack value_counts where
"""
_FRAME = pd.DataFrame({"x": [0.0]})

table_classes((pd.DataFrame, pd.Series, pd.Index), f"{_STATISTICS} {_METHODS}")
table_classes([type(x) for x in (_FRAME.loc, _FRAME.iloc, _FRAME.at, _FRAME.iat)], "")
table_classes(
    [type(x) for x in (_FRAME.groupby("x"), _FRAME["x"].groupby(_FRAME["x"]), _FRAME.rolling(1))],
    f"{_STATISTICS} get_group ngroup",
)
