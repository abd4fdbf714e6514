"""How the benchmarks take times. All are in milliseconds."""

import os
import sys
import time
from statistics import median

ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"], "1"
)


def restart_on_one_thread():
    """Libraries read these settings as they load. Without the OpenBLAS ones, NumPy tunes itself."""
    dropped = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    wanted = {name: value for name, value in os.environ.items() if name not in dropped} | ONE_THREAD
    if wanted != dict(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], wanted)


def timed(call, *args, **options):
    """The call's result, and its time."""
    start = time.perf_counter()
    result = call(*args, **options)
    return result, (time.perf_counter() - start) * 1e3


def race(calls, runs=9, warm_ups=2):
    """Each named call's median. They take turns, so that a drift in speed touches all alike."""
    rounds = [[timed(call)[1] for call in calls.values()] for _ in range(warm_ups + runs)]
    return dict(zip(calls, map(median, zip(*rounds[warm_ups:], strict=True)), strict=True))


def each(search, queries, warm_ups=None, **options):
    """Every query's result and the median time, after an untimed pass over the first few or all."""
    for query in queries[:warm_ups]:
        search(query, **options)
    results, times = zip(*(timed(search, query, **options) for query in queries), strict=True)
    return results, median(times)


def each_in_turn(searches, turns=10):
    """`each`, for named pairs of a search and its queries, which take turns as in `race`."""
    runs = {name: [] for name in searches}
    for search, queries in searches.values():
        for query in queries:
            search(query)
    for turn in range(turns):
        for name, (search, queries) in searches.items():
            own = queries[len(queries) * turn // turns : len(queries) * (turn + 1) // turns]
            runs[name] += [timed(search, query) for query in own]
    return {
        name: ([result for result, _ in own], median(ms for _, ms in own))
        for name, own in runs.items()
    }
