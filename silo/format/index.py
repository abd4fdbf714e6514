"""A shard's candidate index: binary centroids in two levels, and the documents under each."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from silo.arrays import Array, Bytes, Ints, bounds
from silo.kernels import cluster, probe
from silo.quantization.query import LANES, BitScorer
from silo.threads import spread

_FEWEST_TOKENS = 65_536
_FEWEST_TOKENS_A_DOCUMENT = 4
_FINEST, _COARSEST = 16, 96
"""Tokens a centroid. A small shard needs finer ones, or its rare tokens get none of their own."""
_MOST_BLUR = 0.29
"""The share of a token's bits that may differ from its centroid's. Past it, tokens form no
clusters, as with random vectors, and an index would only lose results."""
_SPARE = 8
_HEADER = 3
_PIECE = 32_768


def _train(points: Array, centroids: Array, rounds: int) -> tuple[Array, int]:
    """Improve the centroids in place. Returns the last labels, and their total distance."""
    labels = np.empty(len(points), np.int32)
    for _ in range(rounds):
        distance = cluster.assign(points, centroids, labels)
        cluster.recentre(points, labels, centroids)
    return labels, distance


def _cell(points: Array, documents: Array, apart: Array, count: int) -> tuple[Any, ...]:
    """One cell's centroids, the sizes of their lists, the lists, and the total distance."""
    # Rare tokens lie far out and decide most rankings, so they get the most seeds.
    weights = np.cumsum(np.square(np.square(apart + 1.0)))
    centroids = points[weights.searchsorted((np.arange(count) + 0.5) * (weights[-1] / count))]
    labels, distance = _train(points, centroids, 5)
    order, edges = cluster.group(labels, count)
    used = edges[1:] > edges[:-1]
    centroids, edges = centroids[used], np.append(edges[:-1][used], len(points))
    lists, sizes = np.zeros(4 * len(points) + count + _SPARE, np.uint8), np.empty_like(edges[1:])
    size = cluster.pack_lists(documents[order], edges, lists, sizes)
    return centroids, sizes, lists[:size].tobytes(), distance


def _top_level(points: Array, threads: int) -> tuple[Array, Array, Array]:
    """The cells, and each point's cell and its distance from that."""
    count = min(int(len(points) ** 0.5 * 0.75), 2048)
    sample = points[:: max(1, len(points) // (64 * count))].copy()
    cells = sample[np.arange(count) * len(sample) // count]
    _train(sample, cells, 4)
    labels, apart = np.empty(len(points), np.int32), np.empty(len(points), np.int32)

    def place(at: int) -> None:
        own, its = points[at : at + _PIECE], labels[at : at + _PIECE]
        cluster.assign(own, cells, its)
        differing = np.bitwise_count((own ^ cells.take(its, 0)).view(np.uint32))
        apart[at : at + _PIECE] = np.einsum("ij->i", differing, dtype=np.int32)

    spread(place, range(0, len(points), _PIECE), threads)
    return cells, labels, apart


def build(bits: Bytes, counts: Ints, dim: int, threads: int) -> bytes | None:
    """The index of a shard, or None where scanning would be as quick or much more right."""
    tokens, width = bits.shape
    if tokens < max(_FEWEST_TOKENS, _FEWEST_TOKENS_A_DOCUMENT * len(counts)):
        return None
    points = (np.pad(bits, ((0, 0), (0, -width % 4))) if width % 4 else bits).view(np.int32)
    cells, labels, apart = _top_level(points, threads)
    loose = np.zeros(len(cells))
    for at in range(0, tokens, _PIECE):  # `bincount` makes 64-bit copies.
        loose += np.bincount(labels[at : at + _PIECE], apart[at : at + _PIECE], len(cells))
    order, edges = cluster.group(labels, len(cells))
    del labels
    documents = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    used = np.flatnonzero(np.diff(edges))
    members = np.diff(edges)[used]
    # A tight cell, as of a stop word, needs few centroids however many tokens it has.
    need = members**0.7 * (loose[used] / members + 1) ** 3
    each = min(max(tokens**0.5 / 21, _FINEST), _COARSEST)
    shares = np.rint(need * (tokens / each / need.sum()))
    shares = np.clip(shares, 1, np.minimum((members + 1) // 2, 1024)).astype(np.int64)

    def fill(at: int) -> tuple[Any, ...]:
        rows = order[edges[used[at]] : edges[used[at] + 1]]
        return _cell(points.take(rows, 0), documents[rows], apart[rows], int(shares[at]))

    centroids, sizes, lists, distances = zip(*spread(fill, range(len(used)), threads), strict=True)
    blur = sum(distances) / (tokens * dim)
    if blur > _MOST_BLUR:
        return None
    cell_edges = bounds(np.array([len(own) for own in centroids]))
    header = [len(used), cell_edges[-1], round(blur * 1e6)]
    numbers = np.concatenate([header, cell_edges, bounds(np.concatenate(sizes))]).astype("<i4")
    signs = np.concatenate([cells[used], *centroids]).view(np.uint8)[:, :width]
    return b"".join([numbers.tobytes(), signs.tobytes(), *lists, bytes(_SPARE)])


@dataclass(frozen=True)
class Index:
    cells: Bytes
    cell_edges: Array
    centroids: Bytes
    list_edges: Array
    lists: Bytes

    @classmethod
    def view(cls, data: Bytes, width: int) -> "Index":
        """Raises ValueError unless every offset that the kernel will follow is in bounds."""
        cells, centroids, _ = data[: 4 * _HEADER].view(np.int32).tolist()
        sizes = [4 * _HEADER, 4 * cells + 4, 4 * centroids + 4, cells * width, centroids * width]
        if min(cells, centroids) < 1 or sum(sizes) > len(data):
            raise ValueError("its header does not fit its size")
        _, cell_edges, list_edges, coarse, fine, lists = np.split(data, np.cumsum(sizes))
        edges = cell_edges.view(np.int32), list_edges.view(np.int32)
        for own, end in zip(edges, (centroids, len(lists) - _SPARE), strict=True):
            if own[0] or own[-1] != end or (own[1:] <= own[:-1]).any():
                raise ValueError("its offsets are out of order")
        return cls(coarse, edges[0], fine, edges[1], lists)

    def estimate(self, query: BitScorer, documents: int, cells: int, centroids: int) -> Array:
        """Each document's likely score, from each query token's best cells and centroids."""
        out = np.zeros(documents, np.int32)
        index = self.cells, self.cell_edges, self.centroids, self.list_edges, self.lists
        for first, size in query.blocks:
            table = query.table(first, 16 if size <= 16 else LANES)
            sizes = query.width, cells, centroids, query.shares[first:], query.shift
            probe.add_estimates(table, size, index, sizes, out)
        return out
