"""Each kernel against plain NumPy. `test_targets.py` runs these again for other CPUs."""

import numpy as np
import pytest

from silo.arrays import bounds
from silo.format import index
from silo.kernels import cluster, int8
from silo.quantization.codec import PLAIN, Codec, restore, width
from silo.quantization.encode import encode
from silo.quantization.query import BitQuery, Int8Query, Sketch
from tests.model import unit

DIMS = [1, 7, 48, 100, 128, 136, 384, 1024, 4096]
TOKENS = [1, 2, 3, 8, 9, 16, 17, 32, 33, 41, 128]


def ragged(rng, dim, documents=7):
    counts = rng.integers(1, 12, documents).astype(np.int32)
    return encode([rng.standard_normal((counts.sum(), dim))], dim), counts


def by_document(products, counts):
    return np.maximum.reduceat(products, bounds(counts)[:-1], axis=1).sum(axis=0)


def set_bit_sums(query, bits):
    return query.codes.astype(np.int64) @ np.unpackbits(bits, axis=1, count=query.dim).T


@pytest.mark.parametrize("dim", DIMS)
def test_bit_scores_equal_the_integer_oracle(dim):
    rng = np.random.default_rng(dim)
    encoded, counts = ragged(rng, dim)
    starts = bounds(counts)[:-1] * width(dim)
    for tokens in TOKENS:
        query = BitQuery(unit(rng.standard_normal((tokens, dim))), PLAIN)
        scores = query.score(encoded.bits.ravel(), starts, counts)
        assert scores.tolist() == by_document(set_bit_sums(query, encoded.bits), counts).tolist()
        assert query.cosines(scores) == pytest.approx(
            by_document(query.similarities(encoded.bits), counts)
        )


@pytest.mark.parametrize("dim", [121, 128])
@pytest.mark.parametrize("lengths", [(1, 12), (4, 5), (4, 400), (63, 66)])
def test_sketch_scores_equal_the_integer_oracle(dim, lengths):
    rng = np.random.default_rng(dim)
    counts = np.append(rng.integers(*lengths, 12), [lengths[0], 200]).astype(np.int32)
    bits = encode([rng.standard_normal((counts.sum(), dim))], dim).bits
    for tokens in TOKENS:
        words = rng.standard_normal((tokens, dim))[rng.permutation(tokens) // 2]
        given = unit(words + 0.2 * rng.standard_normal((tokens, dim)))
        query = BitQuery(given, PLAIN)
        sketch = Sketch(query)
        scores = sketch.score(bits.ravel(), bounds(counts)[:-1] * 16, counts)
        assert scores.tolist() == by_document(set_bit_sums(sketch, bits), counts).tolist()
        assert len(sketch.codes) == len(np.unique(words, axis=0))
        exact = by_document(set_bit_sums(query, bits), counts)
        assert np.std(scores - exact) < 0.6 * query.noise


@pytest.mark.parametrize("sign", [1, -1])
def test_a_sketch_of_many_like_tokens_does_not_overflow(sign):
    given = np.tile(sign * np.random.default_rng(0).random((2, 128)) ** [[0], [3]], (100, 1))
    sketch = Sketch(BitQuery(unit(given), PLAIN))
    for count in (1, 64):
        bits, counts = np.full(16 * count, 255, np.uint8), np.array([count], np.int32)
        assert sketch.score(bits, np.zeros(1, np.int64), counts)[0] == sketch.codes.sum(dtype=int)


@pytest.mark.parametrize("tokens", [1, 8, 32])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_sums_do_not_overflow(tokens, sign):
    query = BitQuery(unit(np.full((tokens, 4096), sign)), PLAIN)
    scores = query.score(np.full(512, 255, np.uint8), np.zeros(1, np.int64), np.ones(1, np.int32))
    assert scores[0] == query.codes.sum(dtype=np.int64)
    assert query.cosines(scores)[0] == pytest.approx(sign * tokens, rel=0.08)


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize("fine", [False, True])
def test_int8_scores_equal_the_oracle_and_approach_floats(dim, fine):
    rng = np.random.default_rng(dim)
    encoded, counts = ragged(rng, dim)
    codec = Codec(np.ones(dim, np.float32).tobytes()) if fine else PLAIN
    starts = bounds(counts)[:-1] * encoded.records.shape[1]
    for tokens in TOKENS:
        given = unit(rng.standard_normal((tokens, dim)))
        query = Int8Query(given, codec)
        scores = query.score(encoded.records.ravel(), starts, counts)
        oracle = by_document(query.similarities(encoded.records), counts)
        assert scores == pytest.approx(oracle, abs=1e-6 * tokens)
        floats = by_document(given @ restore(encoded.records, dim).T, counts)
        assert scores == pytest.approx(floats, abs=(1e-4 if fine else 5e-3) * tokens)


@pytest.mark.parametrize("dim", [3, 128, 130])
def test_encoding_equals_the_oracle(dim):
    rows = np.random.default_rng(dim).standard_normal((3000, dim)).astype(np.float32)
    encoded = encode([rows[:5], rows[5:]], dim, threads=2)
    codes = np.rint(rows / np.abs(rows).max(axis=1, keepdims=True) * np.float32(127))
    assert (encoded.records[:, :dim] == codes + 128).all()
    assert (encoded.bits == np.packbits(rows > 0, axis=1)).all()
    assert restore(encoded.records, dim) == pytest.approx(unit(codes), abs=1e-6)
    assert encoded.total == pytest.approx(unit(codes).sum(axis=0), abs=1e-2)


def test_every_float16_widens_as_numpy_does():
    patterns, wide = np.arange(1 << 16, dtype=np.uint16), np.empty(1 << 16, np.float32)
    int8.widen(patterns, wide)
    finite = np.isfinite(patterns.view(np.float16))
    assert (wide[finite] == patterns.view(np.float16)[finite]).all()
    assert np.isinf(wide[~finite]).all()


@pytest.mark.parametrize("words", [1, 4, 12])
def test_clustering_steps_equal_the_oracle(words):
    rng = np.random.default_rng(words)
    points = rng.integers(-(2**31), 2**31, (300, words), np.int32)
    centroids, labels = points[:21].copy(), np.empty(300, np.int32)
    apart = np.bitwise_count((points[:, None] ^ centroids).view(np.uint32)).sum(axis=2)
    assert cluster.assign(points, centroids, labels) == apart.min(axis=1).sum()
    assert labels.tolist() == apart.argmin(axis=1).tolist()
    signs = np.unpackbits(points.view(np.uint8), axis=1) * 2.0 - 1
    votes = [signs[labels == at].sum(axis=0) + signs[at] / 2 for at in range(21)]
    cluster.recentre(points, labels, centroids)
    assert (centroids.view(np.uint8) == np.packbits(np.array(votes) > 0, axis=1)).all()


def listed(built, centroid):
    data = built.lists[built.list_edges[centroid] : built.list_edges[centroid + 1]]
    bits = np.unpackbits(data[1:], bitorder="little")
    step = int(data[0])
    gaps = bits[: len(bits) // step * step].reshape(-1, step)
    return np.cumsum(gaps @ (1 << np.arange(step)))


@pytest.mark.parametrize("dim", [44, 128])
def test_probing_everything_gives_each_document_its_best_centroids(dim):
    rng = np.random.default_rng(dim)
    words, counts = rng.standard_normal((200, dim)), np.full(700, 100)
    rows = words[rng.integers(0, 200, 70_000)] + 0.4 * rng.standard_normal((70_000, dim))
    data = index.build(np.packbits(rows > 0, axis=1), counts, dim, 2)
    built = index.Index.view(np.frombuffer(data, np.uint8).copy(), width(dim))
    query = BitQuery(unit(rows[:35]), PLAIN)
    query.shift += 2  # Gains over the very lowest floor need the room.
    scores = set_bit_sums(query, built.centroids.reshape(-1, width(dim)))
    best = np.full((700, 35), -(1 << 20))
    for centroid, own in enumerate(scores.T):
        documents = listed(built, centroid)
        best[documents] = np.maximum(best[documents], own)
    estimates = built.estimate(query, 700, 10**6, 10**6)
    assert np.abs(estimates - best.sum(axis=1)).max() <= 35 << query.shift
