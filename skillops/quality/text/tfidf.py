"""TF-IDF vectors of words, word pairs and character n-grams (3 to 5 letters).

Each distinct word is cut into n-grams once, and a matrix product gives each text's counts. That is several
times as fast as scikit-learn's vectorizers, which a scan of a million requests needs.
"""

from collections.abc import Sequence
from itertools import chain, count

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skillops.quality.text.tokeniser import split_normalised

BLOCK_SHARES = 0.4, 0.6  # each block's share of a vector's squared length: words and pairs, then n-grams
MAX_WORD_LENGTH = 30  # only this many letters of a word are cut into n-grams

TokenLists = Sequence[Sequence[str]]


class Vectoriser:
    """A vocabulary and its IDF weights, fitted on some texts. `fitted_vectors` has a row for each."""

    def __init__(self, texts: TokenLists) -> None:
        self.words = dict(zip(dict.fromkeys(chain.from_iterable(texts)), count()))
        self.ngrams = dict(zip(dict.fromkeys(chain.from_iterable(map(_ngrams, self.words))), count()))
        self.word_ngrams = self._ngram_counts(list(self.words))
        rows, ids, _ = self._word_ids(texts)
        self.pairs = np.unique(_pairs(rows, ids)[1])
        self.idf = [_idf(block.getnnz(axis=0), len(texts)) for block in self._count(texts)[0]]
        self.unseen_idf = float(_idf(np.ones(1), len(texts))[0])  # for features outside the vocabulary
        self.fitted_vectors = self.transform(texts)

    def transform(self, texts: TokenLists) -> sparse.csr_matrix:
        """One vector for each text. Features outside the vocabulary still count towards its length."""
        blocks, unseen_counts = self._count(texts)
        for block, idf, n_unseen, share in zip(blocks, self.idf, unseen_counts, BLOCK_SHARES, strict=True):
            block.data = (1 + np.log(block.data)) * idf[block.indices]
            squares = sparse.csr_matrix((block.data**2, block.indices, block.indptr), block.shape)
            norms_sq = squares @ np.ones(block.shape[1], np.float32) + n_unseen * self.unseen_idf**2
            scale = np.sqrt(share / np.maximum(norms_sq, 1e-9)).astype(np.float32)
            block.data *= np.repeat(scale, np.diff(block.indptr))
        return sparse.hstack(blocks, format="csr")

    def _word_ids(self, texts: TokenLists) -> tuple[NDArray, NDArray, list[str]]:
        """Each token's text row and word id, and the new words, numbered after the vocabulary."""
        tokens = list(chain.from_iterable(texts))
        new_words = [word for word in dict.fromkeys(tokens) if word not in self.words]
        id_by_word = self.words | dict(zip(new_words, count(len(self.words))))
        rows = np.repeat(np.arange(len(texts)), np.fromiter(map(len, texts), int, len(texts)))
        return rows, np.fromiter(map(id_by_word.__getitem__, tokens), np.int64, len(tokens)), new_words

    def _count(self, texts: TokenLists) -> tuple[list[sparse.csr_matrix], list[NDArray]]:
        """Feature counts in two blocks (words and pairs; n-grams), and the unseen features per block."""
        n_texts, n_known = len(texts), len(self.words)
        rows, ids, new_words = self._word_ids(texts)
        words = _count_matrix(rows, ids, (n_texts, n_known + len(new_words)))
        pair_rows, pairs = _pairs(rows, ids)
        columns = np.searchsorted(self.pairs, pairs)
        is_known = np.append(self.pairs, -1)[columns] == pairs
        pair_counts = _count_matrix(pair_rows[is_known], columns[is_known], (n_texts, len(self.pairs)))
        word_ngrams = self._ngram_counts(new_words)
        known_ngrams = word_ngrams @ np.ones(len(self.ngrams))
        new_ngrams = np.array([len(_ngrams(word)) for word in new_words]) - known_ngrams
        blocks = [
            sparse.hstack([words[:, :n_known], pair_counts], format="csr"),
            words @ sparse.vstack([self.word_ngrams, word_ngrams], format="csr"),
        ]
        unseen_counts = np.bincount(np.r_[rows[ids >= n_known], pair_rows[~is_known]], minlength=n_texts)
        return blocks, [unseen_counts, words[:, n_known:] @ new_ngrams]

    def _ngram_counts(self, words: Sequence[str]) -> sparse.csr_matrix:
        """A matrix of words by known n-grams."""
        cells = [
            (i, self.ngrams[ngram])
            for i, word in enumerate(words)
            for ngram in _ngrams(word)
            if ngram in self.ngrams
        ]
        rows, columns = np.array(cells, int).reshape(-1, 2).T
        return _count_matrix(rows, columns, (len(words), len(self.ngrams)))


def _idf(texts_with_feature: NDArray, total: int) -> NDArray:
    return (np.log((1 + total) / (1 + texts_with_feature)) + 1).astype(np.float32)


def _pairs(rows: NDArray, ids: NDArray) -> tuple[NDArray, NDArray]:
    """For each pair of neighbouring tokens, its text's row and both ids packed into one integer."""
    same_text = rows[1:] == rows[:-1]
    return rows[1:][same_text], (ids[:-1] << 32 | ids[1:])[same_text]


def _ngrams(word: str) -> list[str]:
    padded = f" {word[:MAX_WORD_LENGTH]} "
    return [padded[i : i + n] for n in (3, 4, 5) for i in range(len(padded) - n + 1)]


def _count_matrix(rows: NDArray, columns: NDArray, shape: tuple[int, int]) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape)


def vectors(texts: Sequence[str]) -> sparse.csr_matrix:
    """A unit vector for each text, fitted on these texts. A text with no word has a zero vector."""
    return Vectoriser([split_normalised(text) for text in texts]).fitted_vectors
