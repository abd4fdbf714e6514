"""The MaxSim kernels on one thread, beside NumPy, maxsim-cpu and NumKong.

python -m bench.kernels DATA/scifact-colbert
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import ir_measures
import maxsim_cpu
import numkong
import numpy as np

from bench import scratch
from bench.corpus import Corpus, Texts, keep
from bench.report import Report, target
from bench.timing import each, race, restart_on_one_thread, timed
from silo.quantization.codec import PLAIN, record_size, width
from silo.quantization.encode import encode
from silo.quantization.query import BitQuery, Int8Query, Sketch
from silo.threads import spread

SILO, NUMPY, NUMKONG = "Silo int8×binary", "NumPy fp32", "NumKong f32"
_BLOCK_TOKENS = 2048


def _unit(rng, count, dim):
    rows = rng.standard_normal((count, dim), np.float32)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows


def _random(rng, documents, tokens, dim):
    flat = _unit(rng, documents * tokens, dim)
    return Kernels(Texts(list(range(documents)), flat, np.full(documents, tokens)))


class Kernels:
    """Documents in each kernel's own form. A method prepares a query and scores them all."""

    def __init__(self, documents):
        self.vectors, self.flat = documents.vectors, documents.flat
        self.tokens, self.dim = self.flat.shape
        self.counts = documents.lengths.astype(np.int32)
        self.edges = np.cumsum([0, *self.counts], dtype=np.int64)
        self.encoded = encode([self.flat], self.dim)
        self.packed = [numkong.maxsim_pack(each, dtype="f32") for each in self.vectors]
        self.uniform = len(set(documents.lengths)) == 1

    def binary(self, query, cut=slice(None)):
        bits, starts = self.encoded.bits.reshape(-1), self.edges[:-1] * width(self.dim)
        return BitQuery(query, PLAIN).score(bits, starts[cut], self.counts[cut])

    def signs(self, query):
        return self.binary(np.where(query > 0, 1, -1).astype(np.float32) / self.dim**0.5)

    def int8(self, query):
        records, starts = self.encoded.records.reshape(-1), self.edges[:-1] * record_size(self.dim)
        return Int8Query(query, PLAIN).score(records, starts, self.counts)

    def _in_blocks(self, products, best):
        step, scores = max(1, _BLOCK_TOKENS * len(self.counts) // self.tokens), []
        for at in range(0, len(self.counts), step):
            edges = self.edges[at : at + step + 1]
            block = products(slice(edges[0], edges[-1]))
            scores.append(best.reduceat(block, edges[:-1] - edges[0], axis=1).sum(axis=0))
        return np.concatenate(scores)

    def numpy_blocks(self, query):
        return self._in_blocks(lambda rows: query @ self.flat[rows].T, np.maximum)

    def numpy_each(self, query):
        across = np.ascontiguousarray(query.T)
        return np.array([(each @ across).max(axis=0).sum() for each in self.vectors])

    def maxsim_cpu(self, query):
        if self.uniform:
            return maxsim_cpu.maxsim_scores(
                query, self.flat.reshape(len(self.counts), -1, self.dim)
            )
        return maxsim_cpu.maxsim_scores_variable(query, self.vectors)

    def numkong(self, query):
        packed = numkong.maxsim_pack(query, dtype="f32")
        return len(query) - np.array([numkong.maxsim_packed(packed, each) for each in self.packed])

    def hamming(self, query):
        packed = numkong.hammings_pack(np.packbits(query > 0, axis=1), dtype="uint1")

        def distances(rows):
            return np.asarray(numkong.hammings_packed(self.encoded.bits[rows], packed)).T

        return self._in_blocks(distances, np.minimum)

    def times(self, query, more=None, **options):
        """Each kernel's median ms. NumPy gets the better of its two forms."""
        kernels = {
            SILO: self.binary,
            NUMPY: self.numpy_blocks,
            "other form": self.numpy_each,
            "maxsim-cpu": self.maxsim_cpu,
            NUMKONG: self.numkong,
        } | (more or {})
        if not self._maxsim_cpu_is_right(query):
            del kernels["maxsim-cpu"]
        times = race({name: partial(call, query) for name, call in kernels.items()}, **options)
        times[NUMPY] = min(times[NUMPY], times.pop("other form"))
        return times

    def _maxsim_cpu_is_right(self, query):
        """It gives wrong scores, slowly, for shapes that its matrix library does not cover."""
        found = maxsim_cpu.maxsim_scores_variable(query, self.vectors[:3])
        exact = [(query @ each.T).max(axis=1).sum() for each in self.vectors[:3]]
        return np.allclose(found, exact, atol=1e-3)

    def agreement(self, query):
        """The correlation of each kernel's scores with NumPy's."""
        exact = self.numpy_blocks(query)
        kernels = {SILO: self.binary, "maxsim-cpu": self.maxsim_cpu, NUMKONG: self.numkong}
        return {name: np.corrcoef(call(query), exact)[0, 1] for name, call in kernels.items()}


def _lead(times):
    return min(ms for name, ms in times.items() if name != SILO) / times[SILO]


def _compare(cases):
    rows, targets = [], []
    for label, kernels, query in cases:
        times, agreement = kernels.times(query), {} if kernels.uniform else kernels.agreement(query)
        rows += [
            {
                "Documents": label,
                "Query tokens": len(query),
                "Kernel": name,
                "ms": ms,
                "ns a document token": ms * 1e6 / kernels.tokens,
                "× NumPy": times[NUMPY] / ms,
                "Correlation with NumPy": agreement.get(name),
            }
            for name, ms in times.items()
        ]
        if len(query) == 32:
            over = f"32 query tokens, {label}: lead over"
            targets.append(target(f"{over} the fastest peer", _lead(times), least=12))
            targets.append(target(f"{over} NumPy", times[NUMPY] / times[SILO], least=20))
    return rows, targets


def _scaling(kernels, query):
    half = len(kernels.counts) // 2
    halves = [slice(half), slice(half, None)]
    times = race({size: partial(kernels.binary, query[:size]) for size in (32, 33)}, runs=51)
    # Back to back, as in a busy worker: a thread that has long slept may wake on the caller's core.
    two = race({2: partial(spread, partial(kernels.binary, query[:32]), halves, 2)}, runs=51)
    yield target("Time of 33 query tokens over 32", times[33] / times[32], most=1.5)
    yield target("Kernel on two threads, over one", times[32] / two[2], least=1.7)


def _sweep(rng, documents, dims, sizes):
    for dim in dims:
        kernels, row = _random(rng, documents, 200, dim), {"Dimensions": dim}
        for size in sizes:
            times = kernels.times(_unit(rng, size, dim), runs=3, warm_ups=1)
            row[f"Query of {size}"] = (
                f"{times[SILO] * 1e6 / kernels.tokens:.1f} ({_lead(times):.1f}×)"
            )
        yield row


def _ndcg(corpus, scores):
    ids, run = corpus.documents.ids, {}
    for query, row in zip(corpus.queries.ids, scores, strict=False):
        run[query] = {ids[at]: -float(rank) for rank, at in enumerate(_best(row))}
    measure, qrels = ir_measures.nDCG @ 10, {query: corpus.qrels[query] for query in run}
    return ir_measures.calc_aggregate([measure], qrels, run)[measure]


def _best(scores):
    return np.argsort(-scores, kind="stable")[:10]


def _pairings(shape, query, real, corpus, count):
    ways = {"int8": shape.int8, "signs": shape.signs, "hamming": shape.hamming}
    times, truth = shape.times(query, ways), corpus.scores()[:count]
    queries, dim, tokens = corpus.queries.vectors[:count], shape.dim, int(shape.counts[0])
    signs = [real.signs(each) for each in queries]
    for pairing, kernel, name, size, scores in [
        ("fp32 × fp32", "NumPy", NUMPY, 4 * dim, truth),
        ("int8 × int8", "Silo", "int8", record_size(dim), list(map(real.int8, queries))),
        ("int8 × binary", "Silo", SILO, width(dim), list(map(real.binary, queries))),
        ("binary × binary", "Silo, on a ±1 query", "signs", width(dim), signs),
        ("binary × binary", "NumKong's Hamming", "hamming", width(dim), signs),
    ]:
        yield {
            "Query × document": pairing,
            "Kernel": kernel,
            "KiB a document": f"{size * tokens / 1024:.2f}",
            "× one fp32 vector of 3,072": size * tokens / (4 * 3072),
            "ms": times[name],
            "× fp32": times[NUMPY] / times[name],
            "nDCG@10": f"{_ndcg(corpus, scores):.4f}",
            "Keep": keep([_best(row) for row in scores], truth, range(truth.shape[1])),
        }


def _first_passes(real, queries):
    """Each way to score a shortlist, on documents that lie apart as a search's do."""
    rng, bits = np.random.default_rng(0), real.encoded.bits.reshape(-1)

    def without_registers(query):
        sketch = Sketch(query)
        sketch._small = None
        return sketch

    def unmerged(query):
        with patch("silo.quantization.query._ALIKE", 2.0):
            return Sketch(query)

    forms = {
        "Whole query, byte tables": lambda query: query,
        "Rounded, in-register tables": unmerged,
        "Sketch, byte tables": without_registers,
        "Sketch, in-register tables": Sketch,
    }
    times = {name: [] for name in forms}
    for query in queries:
        for name, form in forms.items():
            rows = np.sort(rng.choice(len(real.counts), 350, replace=False))
            scorer, counts = form(BitQuery(query, PLAIN)), real.counts[rows]
            _, ms = timed(scorer.score, bits, real.edges[rows] * width(real.dim), counts)
            times[name].append(ms * 1e6 / counts.sum())
    return [{"Scorer": name, "ns a document token": median(own)} for name, own in times.items()]


def _whole_search(corpus, count):
    """Full scans of sign bits through the client, in a folder."""
    queries, inside, score = corpus.queries.vectors[:count], [], BitQuery.score

    def watched(*args):
        scores, ms = timed(score, *args)
        inside.append(ms)
        return scores

    def outside(collection, query):
        inside.clear()
        return timed(collection.search, query, exact=True)[1] - sum(inside)

    with scratch.folder_of(corpus.documents.vectors, rescore=False) as folder:
        with scratch.warmed(folder, threads=1) as one:
            _, alone = each(one.search, queries, 20, exact=True)
            with patch.object(BitQuery, "score", watched):
                overhead = median(outside(one, query) for query in queries)
            info = one.info()
        with scratch.warmed(folder, threads=2) as two:
            _, together = each(two.search, queries, 20, exact=True)
    with (
        scratch.folder_of(corpus.documents.vectors[:100], rescore=False) as folder,
        scratch.warmed(folder, threads=1) as few,
        patch.object(BitQuery, "score", watched),
    ):
        cached = median(outside(few, query) for query in queries)
    yield target("Full scan by `search` on two threads, over one", alone / together, least=1.7)
    yield target("ms of a warm full scan outside the kernel", overhead, most=0.3)
    yield target("The same on 100 documents, which leave the CPU's cache warm", cached, most=0.3)
    yield target("Bytes of sign bits a token", info["bytes"]["bits"] / info["vectors"], most=16.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--quick", action="store_true", help="fewer documents, shapes and queries")
    args = parser.parse_args()
    restart_on_one_thread()

    rng, report, corpus = np.random.default_rng(0), Report("kernels"), Corpus(args.data)
    documents, count = (30, 10) if args.quick else (1000, 300)
    shape, query = _random(rng, documents, 786, 128), _unit(rng, 33, 128)
    real, label = Kernels(corpus.documents), f"{documents:,} × 786, random"
    rows, targets = _compare(
        [
            (label, shape, query),
            (label, shape, query[:32]),
            (corpus.name, real, corpus.queries.vectors[0][:32]),
        ]
    )
    report.table(
        "speed",
        rows,
        "One thread, 128 dimensions: the median of 9 runs after 2 warm-ups. "
        "maxsim-cpu is left out of shapes for which its scores are wrong.",
    )
    targets += _scaling(shape, query)

    pairings = list(_pairings(shape, query, real, corpus, count))
    report.table(
        "pairings",
        pairings,
        f"Sizes and times are for a 33×128 query and {documents:,} documents of 786×128. Quality "
        f"is for {count} queries on {corpus.name}. Both binary × binary kernels rank by Hamming "
        "distance, so its quality is measured once.",
    )
    report.table(
        "first-pass",
        _first_passes(real, corpus.queries.vectors[:count]),
        f"Medians over {count} queries, each on 350 documents of {corpus.name} drawn at random.",
    )
    del shape, real

    report.table(
        "sweep",
        _sweep(rng, documents // 2, (48, 96, 128, 384, 1024), (1, 8, 32, 33, 128)),
        "Silo's ns a document token, and in brackets its lead over the fastest peer, on "
        f"{documents // 2} random documents of 200 tokens.",
    )
    targets += _whole_search(corpus, count)
    targets.append(target("nDCG@10 on bits alone", float(pairings[2]["nDCG@10"]), least=0.685))
    report.table("targets", targets)


if __name__ == "__main__":
    main()
