"""Numbers for the texts that typed code keeps in arrays, or compares in a kernel."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np


class Texts:
    """Equal texts have one code. A call starts from those that its program has compiled in."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self.known = list(known)
        self.codes = {text: code for code, text in enumerate(self.known)}

    def code(self, text: str) -> int:
        if text not in self.codes:
            self.codes[text] = len(self.known)
            self.known.append(text)
        return self.codes[text]

    def coded(self, texts: Iterable[str]) -> np.ndarray:
        return np.array([*map(self.code, texts)], np.int64)

    def spelled(self, code: int) -> str:
        return self.known[code]
