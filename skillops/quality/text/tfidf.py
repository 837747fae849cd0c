"""TF-IDF of words, pairs of words and the 3 to 5 letter pieces of words.

Pieces are cut once for each distinct word and reach the texts by a matrix product, which is several times as
fast as scikit-learn's vectorizers, and what lets a million requests be scored.
"""

from collections.abc import Sequence
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skillops.quality.text.tokeniser import split_normalised

WORDS_SHARE = 0.4  # of a vector's squared length; the rest is the pieces'
MAX_WORD_LENGTH = 30

TokenLists = Sequence[Sequence[str]]


class Vectoriser:
    def __init__(self, texts: TokenLists) -> None:
        self.words = dict(zip(dict.fromkeys(chain.from_iterable(texts)), count()))
        self.pieces = dict(zip(dict.fromkeys(chain.from_iterable(map(_ngrams, self.words))), count()))
        self.spelling = self._spell(list(self.words))
        rows, ids, _ = self._read(texts)
        self.pairs = np.unique(self._pairs(rows, ids)[1])
        blocks = self._count(texts)[0]
        self.idf = [self._idf(np.bincount(b.indices, minlength=b.shape[1]), len(texts)) for b in blocks]
        self.unseen_idf = float(self._idf(np.ones(1), len(texts))[0])
        self.fitted = self.transform(texts)

    @staticmethod
    def _idf(holding: NDArray, total: int) -> NDArray:
        return (np.log((1 + total) / (1 + holding)) + 1).astype(np.float32)

    def transform(self, texts: TokenLists) -> sparse.csr_matrix:
        """What is new in a text counts towards its length, as if it had been fitted with the others."""
        blocks, unseen = self._count(texts)
        for block, idf, new, share in zip(
            blocks, self.idf, unseen, (WORDS_SHARE, 1 - WORDS_SHARE), strict=True
        ):
            block.data = (1 + np.log(block.data)) * idf[block.indices]
            squares = sparse.csr_matrix((block.data**2, block.indices, block.indptr), block.shape)
            lengths = squares @ np.ones(block.shape[1], np.float32) + new * self.unseen_idf**2
            scale = np.sqrt(share / np.maximum(lengths, 1e-9)).astype(np.float32)
            block.data *= np.repeat(scale, np.diff(block.indptr))
        return sparse.hstack(blocks, format="csr")

    def _read(self, texts: TokenLists) -> tuple[NDArray, NDArray, list[str]]:
        """Each token's text and number, and the new words, which are numbered after the known."""
        flat = list(chain.from_iterable(texts))
        new = [word for word in dict.fromkeys(flat) if word not in self.words]
        numbers = self.words | dict(zip(new, count(len(self.words))))
        rows = np.repeat(np.arange(len(texts)), np.fromiter(map(len, texts), int, len(texts)))
        return rows, np.fromiter(map(numbers.__getitem__, flat), np.int64, len(flat)), new

    @staticmethod
    def _pairs(rows: NDArray, ids: NDArray) -> tuple[NDArray, NDArray]:
        within = rows[1:] == rows[:-1]
        return rows[1:][within], (ids[:-1] << 32 | ids[1:])[within]

    def _count(self, texts: TokenLists) -> tuple[list[sparse.csr_matrix], list[NDArray]]:
        """Counts of the known words and pairs, and of the known pieces; and how many of each are unknown."""
        size, known = len(texts), len(self.words)
        rows, ids, new = self._read(texts)
        words = _count_matrix(rows, ids, (size, known + len(new)))
        pair_rows, pairs = self._pairs(rows, ids)
        places = np.searchsorted(self.pairs, pairs)
        seen = np.append(self.pairs, -1)[places] == pairs
        paired = _count_matrix(pair_rows[seen], places[seen], (size, len(self.pairs)))
        spelling = self._spell(new)
        lost = np.array([len(_ngrams(word)) for word in new]) - spelling @ np.ones(spelling.shape[1])
        blocks = [
            sparse.hstack([words[:, :known], paired], format="csr"),
            words @ sparse.vstack([self.spelling, spelling], format="csr"),
        ]
        unknown = np.bincount(np.r_[rows[ids >= known], pair_rows[~seen]], minlength=size)
        return blocks, [unknown, words[:, known:] @ lost]

    def _spell(self, words: Sequence[str]) -> sparse.csr_matrix:
        found = [
            (i, self.pieces[p]) for i, word in enumerate(words) for p in _ngrams(word) if p in self.pieces
        ]
        rows, columns = np.array(found, int).reshape(-1, 2).T
        return _count_matrix(rows, columns, (len(words), len(self.pieces)))


def _ngrams(word: str) -> list[str]:
    padded = f" {word[:MAX_WORD_LENGTH]} "
    return [padded[i : i + n] for n in (3, 4, 5) for i in range(len(padded) - n + 1)]


def _count_matrix(rows: NDArray, columns: NDArray, shape: tuple[int, int]) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape)


def vectors(texts: Sequence[str]) -> Any:
    """A scipy CSR matrix of unit rows, by TF-IDF fitted on these texts. A text with no word is a zero row."""

    return Vectoriser([split_normalised(text) for text in texts]).fitted
