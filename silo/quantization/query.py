"""A query in the forms that the kernels take."""

from ctypes import addressof, c_char
from typing import Any

import numpy as np

from silo import limits
from silo.arrays import Array, Bytes, Floats, Ints
from silo.kernels import binary, int8, queries, registers, simd
from silo.quantization.codec import Codec, record_size, width

LANES = 32
_KEPT_TABLE_BYTES = 16 << 20
_ALIKE = 0.85
"""The cosine above which two query tokens nearly always choose the same document token."""


def _aligned(size: int, dtype: Any) -> Array:
    """Empty memory that starts on a cache line, so that no vector load straddles two."""
    room = np.empty(size + 64, np.uint8)
    skip = -addressof(c_char.from_buffer(room.data)) % 64
    aligned: Array = room[skip : skip + size].view(dtype)
    return aligned


class BitScorer:
    """Scores sign bits, as Σ over the rows of `codes` of the best Σ(value where the bit is set)."""

    shares: Array = np.ones(limits.QUERY_TOKENS + LANES, np.float32)
    """How deeply to probe an index for each row, and for any lanes past the last."""

    def __init__(self, codes: Array, reach: int) -> None:
        """`reach` is about the largest sum in any row."""
        self.codes, self.dim = codes, codes.shape[1]
        self.width = width(self.dim)
        self.blocks = [(at, min(LANES, len(codes) - at)) for at in range(0, len(codes), LANES)]
        """The first token and the size of each run of tokens that fills the lanes once."""
        self.shift = max(0, reach.bit_length() - 9)
        """Low bits that an index may drop from a score, to fit the useful range in a byte."""
        self._tables: dict[tuple[int, int], Array] = {}

    def table(self, first: int, lanes: int) -> Array:
        if (table := self._tables.get((first, lanes))) is None:
            table = _aligned(self.width * 512 * lanes, np.int16)
            binary.fill_table(self.codes[first : first + lanes], table, lanes)
            if (len(self._tables) + 1) * table.nbytes <= _KEPT_TABLE_BYTES:
                self._tables[first, lanes] = table
        return table

    def _alone(self, token: int) -> Array:
        if (lanes := self._tables.get((token, 1))) is None:
            padded = np.zeros(self.width * 8, np.int16)
            padded[: self.dim] = self.codes[token]
            lanes = _aligned(padded.nbytes, np.int16)
            lanes.reshape(-1, 8)[:] = padded.reshape(-1, 8)[:, ::-1]
            self._tables[token, 1] = lanes
        return lanes

    def score(self, bits: Bytes, starts: Ints, counts: Array) -> Array:
        """The int32 score of each document: `counts` tokens from byte `starts` of flat `bits`."""
        out = np.zeros(len(starts), np.int32)
        for first, size in self.blocks:
            if size <= 2:
                for token in range(first, first + size):
                    lanes = self._alone(token)
                    binary.add_maxima_of_one(lanes, bits, self.width, starts, counts, out)
            else:
                fit = 8 if size <= 8 else 16 if size <= 16 else LANES
                table = self.table(first, fit)
                binary.add_maxima(table, fit, bits, self.width, starts, counts, out)
        return out


class BitQuery(BitScorer):
    """A query at eight bits a value."""

    def __init__(self, tokens: Floats, codec: Codec) -> None:
        """`tokens` are unit vectors. They share one scale, so that sums stay exact integers."""
        codes = np.empty(tokens.shape, np.int16)
        projected = np.array(codec.project(tokens), np.float64, order="C")
        step, reach, self._total, self.noise = queries.for_bits(projected, codes)
        super().__init__(codes, reach)
        self._unit: float = step / self.dim**0.5

    def cosines(self, scores: Array) -> Floats:
        """Integer scores as sums of cosines with ±1 vectors."""
        return (2.0 * scores - self._total) * self._unit

    def similarities(self, bits: Bytes) -> Floats:
        """Each query token's cosine with each row of bits."""
        signs = np.unpackbits(bits, axis=1, count=self.dim) * 2.0 - 1
        cosines: Floats = self.codes @ signs.T * self._unit
        return cosines


class Sketch(BitScorer):
    """A `BitQuery` with like tokens merged and about three bits a value, for choosing finalists.

    Its scores have the same scale, and are the same on every CPU.
    """

    def __init__(self, query: BitQuery) -> None:
        codes, self._weights, self.shares = queries.for_sketch(query.codes, _ALIKE)
        super().__init__(codes, max(self._weights.tolist()) * registers.REACH // 2)
        self._small: Bytes | None = None
        if simd.has("avx512vbmi"):
            self._small = _aligned(len(codes) * registers.GROUPS * 64, np.uint8)
            self._base = registers.fill_tables(codes, self._weights, self._small)

    @staticmethod
    def suits(query: BitQuery) -> bool:
        return query.width == registers.WIDTH and len(query.codes) > 2

    def score(self, bits: Bytes, starts: Ints, counts: Array) -> Array:
        if self._small is not None:
            out, query = np.empty(len(starts), np.int32), (self._small, self._weights, self._base)
            if registers.sum_maxima(*query, bits, starts, counts, out):
                return out
        return super().score(bits, starts, counts)


class Int8Query:
    """Scores the int8 copy, in sums of cosines."""

    def __init__(self, tokens: Floats, codec: Codec) -> None:
        count, dim = tokens.shape
        self.size = record_size(dim)
        # Vectors that share a direction have close scores, so the query's rounding errors get
        # lanes of their own. A short query has those to spare anyway.
        self._fine = count <= LANES // 2 or bool(codec.direction)
        blocks, groups = -(-count // (LANES // 2 if self._fine else LANES)), self.size // 4 - 1
        self._lanes = _aligned(blocks * groups * 128, np.int8).reshape(blocks, groups, LANES, 4)
        self._lanes.fill(0)
        self._excess, self._scales = np.zeros((blocks, LANES), np.int32), np.zeros((blocks, LANES))
        tokens = np.array(tokens, np.float64, order="C")
        queries.for_records(tokens, self._fine, self._lanes, self._excess, self._scales)

    def score(self, records: Bytes, starts: Ints, counts: Array) -> Floats:
        """The score of each document: `counts` records from byte `starts` of flat `records`."""
        query, out = (self._lanes, self._excess, self._scales, self._fine), np.empty(len(starts))
        int8.best_products(*query, records, self.size, starts, counts, out)
        return out

    def similarities(self, records: Bytes) -> Floats:
        """Each query token's cosine with each record."""
        values = self._lanes.transpose(0, 2, 1, 3).reshape(*self._scales.shape, -1).astype(float)
        if self._fine:
            values[:, : LANES // 2] += values[:, LANES // 2 :] / int8.FINER
        tokens = (values * self._scales[:, :, None])[self._scales > 0]
        scales = np.ascontiguousarray(records[:, -4:]).view(np.float32)
        cosines: Floats = tokens @ (records[:, :-4].T - 128.0) * scales.T
        return cosines
