"""Fitting the weights: ridge regression on the logarithm of length."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import lsqr

from queuecast.policies.job import Job
from queuecast.policies.prediction.features import BUCKETS, STATED, TRAITS, features
from queuecast.policies.prediction.turns import split_prompt
from queuecast.policies.prediction.weights import Weights, miss_when_cut
from queuecast.traces.trace import Bools, Floats, Ints

MOST_MODELS = 1_000

_GRAM_SCALE, _TRAIT_SCALE, _INTERCEPT_SCALE = 0.7, 0.22, 10.0
"""How large a weight is expected to be, in units of an answer's own scatter."""
_HEED = 0.6
"""The weight that a stated length has before any data: models heed one, but not to the letter."""
_MODEL_PRIOR_ROWS = 20
_CUT_ROUNDS = 5


@dataclass(frozen=True, slots=True, eq=False)
class Examples:
    matrix: sparse.csr_array
    """A row for each prompt: its grams, its traits and a 1."""
    log_tokens: Floats
    cut: Bools
    """Whether max_tokens ended the answer."""
    models: NDArray[np.object_]

    def take(self, rows: Bools) -> "Examples":
        return Examples(self.matrix[rows], self.log_tokens[rows], self.cut[rows], self.models[rows])


def make_examples(jobs: Sequence[Job], output_tokens: Ints) -> Examples:
    columns, values = [], []
    for job in jobs:
        seen = features(split_prompt(job.prompt)[1])
        grams, traits = seen.grams, seen.traits
        places = [*(BUCKETS + place for place, _ in traits), BUCKETS + len(TRAITS)]
        columns.append(np.concatenate([grams, places], dtype=np.int32))
        values.append(np.concatenate([np.full(len(grams), len(grams) ** -0.5), [v for _, v in traits], [1]]))
    matrix = sparse.csr_array(
        (np.concatenate(values), np.concatenate(columns), np.cumsum([0, *map(len, columns)])),
        shape=(len(jobs), BUCKETS + len(TRAITS) + 1),
    )
    caps = np.array([job.max_tokens for job in jobs])
    models = np.array([job.model for job in jobs], object)
    return Examples(
        matrix, np.log(np.maximum(output_tokens, 1)), (caps > 0) & (caps <= output_tokens), models
    )


def fit(examples: Examples) -> Weights:
    """The text is fitted first and alone, because a live model's name is seldom one that was trained on."""
    scales = np.array([_GRAM_SCALE] * BUCKETS + [_TRAIT_SCALE] * len(TRAITS) + [_INTERCEPT_SCALE])
    matrix, targets, cut = examples.matrix, examples.log_tokens.copy(), examples.cut
    if not cut.all():
        targets[cut] = np.maximum(targets[cut], targets[~cut].mean())
    prior = np.zeros(len(scales))
    prior[BUCKETS + STATED], prior[-1] = _HEED, targets.mean()
    scaled = matrix @ sparse.diags_array(scales)
    for _ in range(_CUT_ROUNDS if cut.any() else 1):  # Each round estimates how long the cut answers ran on.
        solution = prior + scales * lsqr(scaled, targets - matrix @ prior, damp=1.0, atol=1e-7, btol=1e-7)[0]
        fitted = matrix @ solution
        targets[cut] = fitted[cut] + [miss_when_cut(miss) for miss in (examples.log_tokens - fitted)[cut]]
    misses = targets - fitted
    return Weights(
        intercept=float(solution[-1]),
        mean=float(targets.mean()),
        traits=tuple(solution[BUCKETS:-1].tolist()),
        grams=solution[:BUCKETS].astype(np.float32),
        models={
            name: float(misses[examples.models == name].sum() / (rows + _MODEL_PRIOR_ROWS))
            for name, rows in Counter(filter(None, examples.models)).most_common(MOST_MODELS)
        },
    )
