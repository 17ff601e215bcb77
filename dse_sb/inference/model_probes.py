"""Properties of a model that only running it shows. Needs no torch."""

import numpy as np

from dse_sb.inference.model_settings import ModelKind
from dse_sb.inference.network import Network

# The first piece is the shortest, and the whole is long enough to show slow statistics.
PIECE_BLOCK_COUNTS = (1, 2, 5, 16, 24)
# Relative to the output's peak. Rounding stays under a tenth of it.
TOLERANCE = 1e-4
PROBE_ERRORS = (RuntimeError, ValueError, IndexError, TypeError, AssertionError)


def create_probe_values(batch_size: int, block_count: int, block_samples: int, bin_count: int | None) -> np.ndarray:
    """Return noise whose level changes with each block, as frames of `bin_count` bins or else as samples."""
    generator = np.random.default_rng(0)
    levels = 10 ** generator.uniform(-1.5, 0, (batch_size, block_count, 1))
    noise = levels * generator.standard_normal((batch_size, block_count, 2 * bin_count if bin_count else block_samples))
    return (
        noise.astype(np.float32).view(np.complex64)
        if bin_count
        else 0.2 * noise.astype(np.float32).reshape(batch_size, -1)
    )


def is_same_result(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether `actual` differs from `expected` by no more than rounding."""
    return actual.shape == expected.shape and not np.abs(actual - expected).max() > TOLERANCE * np.abs(expected).max()


def find_network_kind(network: Network, block_samples: int, bin_count: int | None, has_look_ahead: bool) -> ModelKind:
    """Run `network` on one input whole and in pieces. It is offline if the results differ, or if a piece fails."""
    values = create_probe_values(1, sum(PIECE_BLOCK_COUNTS), block_samples, bin_count)
    pieces = np.split(values, np.cumsum(PIECE_BLOCK_COUNTS[:-1]) * (1 if bin_count else block_samples), 1)
    try:
        actual = np.concatenate(list(map(network.create_runner(), pieces)), 1)
    except PROBE_ERRORS:
        return ModelKind.OFFLINE
    if not is_same_result(actual, network.create_runner()(values)):
        return ModelKind.OFFLINE
    return ModelKind.LOOK_AHEAD if has_look_ahead else ModelKind.CAUSAL


def is_batchable(network: Network, bin_count: int) -> bool:
    """Return whether runners of the spectral `network` that share a call give what each would give alone."""
    values = create_probe_values(3, 8, 0, bin_count)
    expected = np.concatenate([network.create_runner()(row) for row in values[:, None]])
    runners = [network.create_runner() for _ in values]
    # Starting and ending alone shows that the state is joined and divided in the right way.
    try:
        head, middle, tail = np.split(values, [2, 5], 1)
        parts = [
            np.concatenate([runner(row) for runner, row in zip(runners, head[:, None], strict=True)]),
            network.run_batch(runners, middle),
            np.concatenate([runner(row) for runner, row in zip(runners, tail[:, None], strict=True)]),
        ]
        return is_same_result(np.concatenate(parts, 1), expected)
    except PROBE_ERRORS:
        return False
