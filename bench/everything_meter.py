"""The time and the peak memory of a call or of a command. It needs Linux and glibc."""

import atexit
import ctypes
import gc
import json
import re
import subprocess
import sys
from pathlib import Path
from statistics import median

import pyarrow as pa

from bench.timing import timed

_ENOUGH_MS, _LONG_MS = 200, 700
# A child's peak starts from its parent's, so a small process stands between the two.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
ms = (time.perf_counter() - start) * 1e3
print(json.dumps([ms, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6]))
"""

atexit.register(gc.unfreeze)


def _megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 976.6


def once(call):
    """A call's milliseconds, and the megabytes by which it raised this process's memory."""
    gc.collect()
    gc.freeze()  # Or each collection would go through every library again.
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _megabytes("VmRSS")
    ms = timed(call)[1]
    return ms, max(0.0, _megabytes("VmHWM") - before)


def repeated(call, most=15, before=lambda: None):
    """The first run's memory, and the median time of the later ones. Each is given its number."""
    before()
    (first, peak), times = once(lambda: call(0)), []
    if first > _LONG_MS:
        return first, peak
    while len(times) < most - 1 and (sum(times) + first < _ENOUGH_MS or not times):
        before()
        times.append(timed(call, len(times) + 1)[1])
    return median(times), peak


def command(*words, env=None):
    """A command's milliseconds, and its process's peak megabytes."""
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, words)]
    done = subprocess.run(launch, capture_output=True, text=True, env=env)
    if done.returncode:
        raise RuntimeError(f"{words} failed:\n{done.stderr}")
    return tuple(json.loads(done.stdout))
