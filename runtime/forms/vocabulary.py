"""Strings as int64 codes, which is all that a plan sees of them. Equal strings have equal codes."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np


class Vocabulary:
    """The strings that a model's file holds. It is complete before the first run."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}

    def learn(self, strings: Iterable[str]) -> np.ndarray:
        """Returns their codes."""
        return np.array([self.codes.setdefault(string, len(self.codes)) for string in strings], np.int64)

    @cached_property
    def strings(self) -> np.ndarray:
        return np.array(list(self.codes), object)


class Coder:
    """Serves one run. A string that the model does not know gets a code past those of the vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._unknown: dict[str, int] = {}

    def encode(self, strings: list[str]) -> np.ndarray:
        known, unknown = self._vocabulary.codes, self._unknown
        codes = list(map(known.get, strings))
        if None in codes:
            codes = [known[s] if s in known else unknown.setdefault(s, len(known) + len(unknown)) for s in strings]
        return np.array(codes, np.int64)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        strings = self._vocabulary.strings
        if self._unknown:
            strings = np.concatenate([strings, np.array(list(self._unknown), object)])
        return strings[codes.ravel()].reshape(codes.shape)
