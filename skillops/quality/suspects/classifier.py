"""A text classifier that says which skill a request belongs to, trained on descriptions and noisy labels.

It mixes three scores: ridge regression, the cosine to each skill's centroid, and the cosine to each skill's
description. A training example is scored as if it had been left out, so a wrong label cannot support itself.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, sparse, special

from skillops.quality.text.tfidf import TokenLists, Vectoriser

ERROR_RATE = 0.05  # the prior chance that a router's choice is wrong
DESCRIPTION_WEIGHT = 3  # a description counts as this many requests
RIDGE_PENALTY = 1
# For each score's weight in the mix: the starting value, the penalty for leaving it, and the maximum.
MIX_START, MIX_PENALTY, MAX_MIX = 5, 0.01, 60
MAX_COEFFICIENTS = 40_000_000  # features times skills; the rarest features are dropped to fit
BLOCK_ROWS = 500  # rows of the kernel matrix computed at a time


class Examples(NamedTuple):
    texts: TokenLists  # each text once
    shares: NDArray  # texts by skills: the share of each text's calls that went to each skill
    weights: NDArray  # how many requests each text counts as
    offered: NDArray  # texts by skills: whether the skill could have been chosen


class Classifier:
    def __init__(self, descriptions: TokenLists, examples: Examples) -> None:
        n_texts, n_skills = examples.shares.shape
        self.vectoriser = Vectoriser([*examples.texts, *descriptions])
        vectors = self.vectoriser.fitted_vectors
        kernel = _gram(vectors)  # the cosine of each pair of texts: the examples, then the descriptions
        labels = np.vstack([examples.shares, np.eye(n_skills)]).astype(np.float32)
        weights = np.r_[examples.weights, np.full(n_skills, DESCRIPTION_WEIGHT)].astype(np.float32)

        by_description = kernel[:, n_texts:].copy()
        by_centroid, centroids, skill_cosines = _centroids(kernel, labels * weights[:, None])
        by_ridge, ridge = _ridge(kernel, labels, weights)
        del kernel
        scores = np.stack([by_ridge[:n_texts], by_centroid[:n_texts], by_description[:n_texts]])
        mix = _fit_mix(scores, examples)

        self.leave_one_out = np.tensordot(mix, scores, 1)
        # The chance of each mistake, as right skills by chosen skills. Routers confuse similar skills most.
        description_cosines = by_description[n_texts:] + 0.2 * skill_cosines
        self.confusion = (_rank_chances(skill_cosines) + _rank_chances(description_cosines)) / 2
        dual = mix[0] * ridge + mix[1] * centroids  # each text's weight for each skill, in the mixed score
        dual[n_texts:] += mix[2] * np.eye(n_skills, dtype=np.float32)
        commonest = np.argsort(-np.bincount(vectors.indices, minlength=vectors.shape[1]), kind="stable")
        self.features = np.sort(commonest[: MAX_COEFFICIENTS // n_skills])
        self.coefficients = vectors[:, self.features].T.tocsr() @ dual

    def logits(self, texts: TokenLists) -> NDArray:
        """Each text's score for each skill. For a training example, use `leave_one_out` instead."""
        vectors = self.vectoriser.transform(texts)
        if len(self.features) < vectors.shape[1]:
            vectors = vectors[:, self.features]
        return vectors @ self.coefficients

    def error_odds(self, logits: NDArray, chosen: NDArray, offered: NDArray) -> tuple[NDArray, NDArray]:
        """The log-odds that each choice is wrong, and the likeliest other skill (-1 if there is none)."""
        rows = np.arange(len(chosen))
        mistakes = self.confusion.T[chosen] * offered  # this choice's chance, if each skill were right
        if (restricted := np.flatnonzero(~offered.all(axis=1))).size:
            normaliser = offered[restricted].astype(np.float32) @ self.confusion.T
            mistakes[restricted] /= np.maximum(normaliser, 1e-9)
        rivals = np.exp(np.clip(logits - logits[rows, chosen, None], -40, 40)) * mistakes
        rival_sum = rivals.sum(axis=1)
        odds = np.log(rival_sum + 1e-20) + special.logit(ERROR_RATE)
        return odds, np.where(rival_sum > 0, rivals.argmax(axis=1), -1)


def _gram(vectors: sparse.csr_matrix) -> NDArray:
    """The Gram matrix of cosines, built in blocks: one sparse product takes three times the memory."""
    size, transposed = vectors.shape[0], vectors.T.tocsr()
    kernel = np.empty((size, size), np.float32)
    for first in range(0, size, BLOCK_ROWS):
        kernel[first : first + BLOCK_ROWS] = (vectors[first : first + BLOCK_ROWS] @ transposed).toarray()
    return kernel


def _centroids(kernel: NDArray, members: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return each text's cosines to the skills' centroids (computed without that text), the centroids as
    weighted sums of texts, and the centroids' cosines to each other.
    """
    dots, self_dots = kernel @ members, kernel.diagonal()[:, None]
    squares = (members * dots).sum(axis=0)
    squares_without_text = squares - 2 * members * dots + members**2 * self_dots
    lengths = np.sqrt(np.maximum(squares, 1e-3))
    leave_one_out = (dots - members * self_dots) / np.sqrt(np.maximum(squares_without_text, 1e-3))
    return leave_one_out, members / lengths, members.T @ dots / np.outer(lengths, lengths)


def _ridge(kernel: NDArray, labels: NDArray, weights: NDArray) -> tuple[NDArray, NDArray]:
    """Leave-one-out predictions, which have a closed form, and the dual coefficients. Overwrites `kernel`."""
    kernel[np.diag_indices_from(kernel)] += RIDGE_PENALTY / weights
    inverse = linalg.inv(kernel.T, overwrite_a=True, check_finite=False, assume_a="pos")
    dual = inverse @ labels
    return labels - dual / inverse.diagonal()[:, None], dual


def _fit_mix(scores: NDArray, examples: Examples) -> NDArray:
    """The weights of the three scores that make the router's choices likeliest, given that some are wrong."""
    start = np.full(len(scores), float(MIX_START))
    if not examples.texts:
        return start.astype(np.float32)
    rows, chosen = np.arange(len(examples.texts)), examples.shares.argmax(axis=1)
    not_offered = np.where(examples.offered, 0, -1e9).astype(np.float32)
    mistake_chance = ERROR_RATE / examples.offered.sum(axis=1)

    def loss(mix: NDArray) -> tuple[float, NDArray]:
        logits = np.tensordot(mix.astype(np.float32), scores, 1) + not_offered
        chances = special.softmax(logits, axis=1)
        right_chance = (1 - ERROR_RATE) * chances[rows, chosen]
        likelihood = right_chance + mistake_chance
        above_expected = scores[:, rows, chosen] - np.einsum("fij,ij->fi", scores, chances)
        gradient = above_expected @ (right_chance / likelihood)
        shift = mix - start
        return MIX_PENALTY * shift @ shift - np.log(likelihood).sum(), 2 * MIX_PENALTY * shift - gradient

    bounds = [(0, MAX_MIX)] * len(scores)
    optimum = optimize.minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 15})
    return optimum.x.astype(np.float32)


def _rank_chances(similarity: NDArray) -> NDArray:
    """Turn each row into probabilities that fall as 1/rank. Ties are equal, and the skill itself gets 0."""
    off_diagonal = ~np.eye(len(similarity), dtype=bool)
    distances = np.where(off_diagonal, -similarity, np.inf)
    ranks = np.array([np.searchsorted(np.sort(row), row, "right") for row in distances])
    shares = off_diagonal / ranks
    return (shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-9)).astype(np.float32)
