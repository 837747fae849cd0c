"""A second opinion on where a request belongs, learned from descriptions and from partly wrong labels.

Three scores are mixed: ridge regression, the cosine to each skill's centroid, and that to its description.
A text that was learned from is scored as if it had been left out, so a wrong label cannot vouch for itself.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, sparse, special

from skillops.quality.text.tfidf import TokenLists, Vectoriser

ERROR_RATE = 0.05  # assumed of a router before anything else is known
DESCRIPTION_WEIGHT = 3  # in requests
RIDGE = 1
# Where the mix starts, and how firmly it is held there while there is little traffic.
MIX_START, MIX_PULL, MIX_MOST = 5, 0.01, 60
MAX_COEFFICIENTS = 40_000_000
BLOCK = 500


class Examples(NamedTuple):
    texts: TokenLists  # distinct
    shares: NDArray  # texts by skills: where each went
    weights: NDArray
    offered: NDArray  # texts by skills: what was on offer


class Classifier:
    def __init__(self, descriptions: TokenLists, lessons: Examples) -> None:
        size, skills = lessons.shares.shape
        self.space = Vectoriser([*lessons.texts, *descriptions])
        vectors = self.space.fitted
        kernel = _gram(vectors)
        labels = np.vstack([lessons.shares, np.eye(skills)]).astype(np.float32)
        weights = np.r_[lessons.weights, np.full(skills, DESCRIPTION_WEIGHT)].astype(np.float32)

        described = kernel[:, size:].copy()
        by_centroid, centroids, alike = _centroids(kernel, labels * weights[:, None])
        by_ridge, ridge = _ridge(kernel, labels, weights)
        del kernel
        scores = np.stack([by_ridge[:size], by_centroid[:size], described[:size]])
        mix = _mix(scores, lessons)

        self.left_out = np.tensordot(mix, scores, 1)
        # From the right skill to the one chosen instead: mostly one that is like it.
        self.confusion = (_by_rank(alike) + _by_rank(described[size:] + 0.2 * alike)) / 2
        dual = mix[0] * ridge + mix[1] * centroids
        dual[size:] += mix[2] * np.eye(skills, dtype=np.float32)
        commonest = np.argsort(-np.bincount(vectors.indices, minlength=vectors.shape[1]), kind="stable")
        self.features = np.sort(commonest[: MAX_COEFFICIENTS // skills])
        self.coefficients = vectors[:, self.features].T.tocsr() @ dual

    def logits(self, texts: TokenLists) -> NDArray:
        """For texts that were not among the lessons."""
        vectors = self.space.transform(texts)
        if len(self.features) < vectors.shape[1]:
            vectors = vectors[:, self.features]
        return vectors @ self.coefficients

    def doubt(self, logits: NDArray, chosen: NDArray, offered: NDArray) -> tuple[NDArray, NDArray]:
        """The log-odds that each choice is wrong, and the likeliest other skill (-1 if there is none)."""
        rows = np.arange(len(chosen))
        slips = self.confusion.T[chosen] * offered
        if (some := np.flatnonzero(~offered.all(axis=1))).size:
            slips[some] /= np.maximum(offered[some].astype(np.float32) @ self.confusion.T, 1e-9)
        rivals = np.exp(np.clip(logits - logits[rows, chosen, None], -40, 40)) * slips
        total = rivals.sum(axis=1)
        odds = np.log(total + 1e-20) + special.logit(ERROR_RATE)
        return odds, np.where(total > 0, rivals.argmax(axis=1), -1)


def _gram(vectors: sparse.csr_matrix) -> NDArray:
    """In blocks, since the product of sparse rows is dense and would take thrice the memory."""
    size, transposed = vectors.shape[0], vectors.T.tocsr()
    kernel = np.empty((size, size), np.float32)
    for first in range(0, size, BLOCK):
        kernel[first : first + BLOCK] = (vectors[first : first + BLOCK] @ transposed).toarray()
    return kernel


def _centroids(kernel: NDArray, members: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Each text's cosine to the centroids of the others; the centroids as sums of texts; their cosines."""
    dots, own = kernel @ members, kernel.diagonal()[:, None]
    squares = (members * dots).sum(axis=0)
    without = squares - 2 * members * dots + members**2 * own
    lengths = np.sqrt(np.maximum(squares, 1e-3))
    left_out = (dots - members * own) / np.sqrt(np.maximum(without, 1e-3))
    return left_out, members / lengths, members.T @ dots / np.outer(lengths, lengths)


def _ridge(kernel: NDArray, labels: NDArray, weights: NDArray) -> tuple[NDArray, NDArray]:
    """Leave-one-out predictions, which have a closed form, and the dual coefficients. Overwrites `kernel`."""
    kernel[np.diag_indices_from(kernel)] += RIDGE / weights
    inverse = linalg.inv(kernel.T, overwrite_a=True, check_finite=False, assume_a="pos")
    dual = inverse @ labels
    return labels - dual / inverse.diagonal()[:, None], dual


def _mix(scores: NDArray, lessons: Examples) -> NDArray:
    """The weights under which the router's choices are likeliest, given that some are wrong."""
    start = np.full(len(scores), float(MIX_START))
    if not lessons.texts:
        return start.astype(np.float32)
    rows, chosen = np.arange(len(lessons.texts)), lessons.shares.argmax(axis=1)
    barred = np.where(lessons.offered, 0, -1e9).astype(np.float32)
    by_slip = ERROR_RATE / lessons.offered.sum(axis=1)

    def loss(mix: NDArray) -> tuple[float, NDArray]:
        logits = np.tensordot(mix.astype(np.float32), scores, 1) + barred
        chances = special.softmax(logits, axis=1)
        rightly = (1 - ERROR_RATE) * chances[rows, chosen]
        either = rightly + by_slip
        slope = (scores[:, rows, chosen] - np.einsum("fij,ij->fi", scores, chances)) @ (rightly / either)
        moved = mix - start
        return MIX_PULL * moved @ moved - np.log(either).sum(), 2 * MIX_PULL * moved - slope

    bounds = [(0, MIX_MOST)] * len(scores)
    found = optimize.minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 15})
    return found.x.astype(np.float32)


def _by_rank(similarity: NDArray) -> NDArray:
    """Rows of shares that fall as 1/rank, equal for ties, and 0 for the skill itself."""
    others = ~np.eye(len(similarity), dtype=bool)
    ranks = np.array(
        [np.searchsorted(np.sort(row), row, "right") for row in np.where(others, -similarity, 9)]
    )
    shares = others / ranks
    return (shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-9)).astype(np.float32)
