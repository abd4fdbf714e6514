"""What `Store` promises, on every back end."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from silo.errors import CorruptDataError, NotFoundError, UnavailableError
from silo.meter import Meter
from silo.store import NotSwappedError, Stream, open_store

DATA = np.random.default_rng(0).bytes(1 << 20)


@pytest.fixture
def store(place):
    with closing(open_store(**place)) as store:
        yield store


def read(store, key, ranges, meter=None):
    meter = meter or Meter()
    offsets, sizes = np.array(ranges, np.int64).reshape(-1, 2).T
    out = np.zeros(sizes.sum(), np.uint8)
    meter.wait(store.read(key, offsets, sizes, out, meter))
    return out.tobytes()


def test_a_new_location_is_empty(store):
    assert store.folders(Meter()) == []
    assert list(store.objects("a", Meter())) == []
    store.delete(["a/b"], Meter())
    with pytest.raises(NotFoundError, match="a/b"):
        store.get("a/b", Meter())
    with pytest.raises(NotFoundError, match="a/b"):
        read(store, "a/b", [(0, 1)])


@pytest.mark.parametrize("data", [b"", DATA], ids=["empty", "full"])
@pytest.mark.parametrize("timeout", [None, 60])
def test_put_and_get_are_counted(store, data, timeout):
    meter = Meter(timeout)
    store.put("a/b/c", memoryview(data), meter)
    assert store.get("a/b/c", meter).data == data
    assert (meter.requests, meter.bytes_read, meter.bytes_written) == (2, len(data), len(data))


@pytest.mark.parametrize("copies", [1, 17], ids=["whole", "in parts"])
def test_a_stream_is_stored_end_to_end_or_its_failure_is_raised(store, copies):
    pieces = [memoryview(own) for own in [b"", b"abc", *[DATA] * copies, b"", b"d"]]
    whole, meter = b"".join(pieces), Meter()
    store.put("a/b", Stream(len(whole), iter(pieces)), meter)
    assert store.get("a/b", Meter()).data == whole
    assert meter.bytes_written >= len(whole)

    def failing():
        yield from pieces[:-3]
        raise UnavailableError("its source failed")

    with pytest.raises(UnavailableError, match="its source failed"):
        store.put("a/c", Stream(len(whole), failing()), meter)
    with pytest.raises(RuntimeError, match="came as"):
        store.put("a/d", Stream(len(whole), iter(pieces[:-1])), meter)


def test_an_unchanged_object_is_not_read(store):
    first = store.swap("a/root", b"one", None, Meter())
    meter = Meter()
    assert store.get("a/root", meter, unless=first) is None
    assert (meter.requests, meter.bytes_read) == (1, 0)
    second = store.swap("a/root", b"two", first, Meter())
    assert store.get("a/root", meter, unless=first) == (b"two", second)


def test_ranges_land_back_to_back(store):
    store.put("a/b", memoryview(DATA), Meter())
    rng = np.random.default_rng(1)
    cases = [[], [(5, 0)], [(0, len(DATA))], [(0, 0), (3, 4), (7, 0), (7, 2), (len(DATA), 0)]]
    for count in (1, 3, 10, 300):
        edges = np.sort(rng.integers(0, len(DATA), 2 * count)).reshape(-1, 2)
        cases.append([(start, end - start) for start, end in edges])
    for ranges in cases:
        assert read(store, "a/b", ranges) == b"".join(DATA[at : at + n] for at, n in ranges)


def test_touching_ranges_take_one_request(store):
    store.put("a/b", memoryview(DATA), Meter())
    meter = Meter()
    read(store, "a/b", [(10, 5), (15, 0), (15, 20)], meter)
    assert (meter.requests, meter.bytes_read) == (1, 25)


@pytest.mark.parametrize(
    ("size", "span"), [(10, (5, 6)), (10, (10, 1)), (10, (99, 1)), (0, (0, 1))]
)
def test_a_range_past_the_end_is_damage(store, size, span):
    store.put("a/b", memoryview(DATA[:size]), Meter())
    with pytest.raises(CorruptDataError, match="a/b"):
        read(store, "a/b", [span])


def test_swap_refuses_any_tag_but_the_current(store):
    tags = [None]
    for version in range(5):
        tags.append(store.swap("a/root", b"%d" % version, tags[-1], Meter()))
    for key, tag in [("a/root", tag) for tag in tags[:-1]] + [("a/missing", tags[-1])]:
        with pytest.raises(NotSwappedError) as caught:
            store.swap(key, b"x", tag, Meter())
        assert caught.value.refused
    assert store.get("a/root", Meter()) == (b"4", tags[-1])


def test_racing_swaps_lose_nothing(store, place):
    store.swap("a/root", b"", None, Meter())

    def append(writer):
        with closing(open_store(**place)) as own:
            done = 0
            while done < 5:
                meter = Meter(60 if writer % 2 else None)
                data, tag = own.get("a/root", meter)
                try:
                    own.swap("a/root", data + bytes([5 * writer + done]), tag, meter)
                    done += 1
                except NotSwappedError as error:
                    assert error.refused

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(4)))
    assert sorted(store.get("a/root", Meter()).data) == list(range(20))


def test_listing_and_deleting_keep_to_their_folder(store):
    for key in ("a/x", "a/é +%20#?.y", "a/deep/z", "ab/x", "top"):
        store.put(key, memoryview(b"123"), Meter())
    store.swap("a/root", b"1", None, Meter())
    assert sorted(store.folders(Meter())) == ["a", "ab"]
    assert dict(store.objects("a", Meter())) == {"x": 3, "é +%20#?.y": 3, "root": 1}
    assert dict(store.objects("", Meter())) == {"top": 3}
    store.delete(iter(["a/x", "a/missing", "a/é +%20#?.y"]), Meter())
    assert dict(store.objects("a", Meter())) == {"root": 1}
    assert dict(store.objects("ab", Meter())) == {"x": 3}


def test_odd_prefixes_are_kept_as_given(place):
    uri = place["uri"] + "/한 글+%41?x=1#y&@"
    with closing(open_store(uri + "//", place["endpoint_url"])) as store:
        assert store.uri == uri
        store.put("a/b", memoryview(b"123"), Meter())
        assert read(store, "a/b", [(1, 2)]) == b"23"
        assert store.folders(Meter()) == ["a"]


def test_a_passed_deadline_stops_every_call(store):
    store.put("a/b", memoryview(b"1"), Meter())
    meter = Meter(0.001)
    time.sleep(0.002)
    for call in (
        lambda: store.get("a/b", meter),
        lambda: read(store, "a/b", [(0, 1)], meter),
        lambda: store.put("a/c", memoryview(b"1"), meter),
        lambda: store.swap("a/c", b"1", None, meter),
        lambda: list(store.objects("a", meter)),
        lambda: store.folders(meter),
        lambda: store.delete(["a/b"], meter),
    ):
        with pytest.raises(UnavailableError, match="timeout"):
            call()
    assert dict(store.objects("a", Meter())) == {"b": 1}
