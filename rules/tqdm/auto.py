"""The bar that suits a notebook or a terminal."""

import tqdm.auto

from . import bar_forms

bar_forms(tqdm.auto.tqdm, tqdm.auto.trange)
