import pytest

from jaxsched import InputError
from jaxsched.formats.syntax.quantities import bandwidth, data_size, duration

VALUES = {
    duration: {"50us": 5e-5, "2h": 7200, "1h 30m": 5400, "1e3 ms": 1, "2 days": 172800, "7": 7},
    data_size: {"128GiB": 2**37, "3 GB": 3e9, "8 Gb": 1e9, "2gb": 2e9, "16 bits": 2, "1e3": 1e3},
    bandwidth: {"10Gb/s": 1.25e9, "1.25 GB/s": 1.25e9, "10 Gbps": 1.25e9, "10gbps": 1.25e9}
    | {"8 Mbit/s": 1e6, "1 MiB/s": 2**20, "1GBps": 1e9, "60 MB/min": 1e6, "inf": float("inf")},
}


@pytest.mark.parametrize("read", VALUES)
def test_values_come_to_seconds_and_bytes(read):
    assert {text: read(text, "it") for text in VALUES[read]} == pytest.approx(
        VALUES[read], rel=1e-15
    )


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (duration, "3 GB", "a unit of data, not of time"),
        (duration, "2 months", "unknown unit of time"),
        (duration, "-1s", "0 or more"),
        (data_size, "3 GB/s", "a unit of bandwidth, not of data"),
        (data_size, "3 GX", "'GX' is an unknown unit of data"),
        (data_size, "1,5 GB", "no commas"),
        (bandwidth, "10 GB", "a unit of data, not of bandwidth"),
        (bandwidth, "10gb/s", r"may be bits \(b\) or bytes"),
        (bandwidth, "10 GBPS", r"may be bits \(b\) or bytes"),
        (bandwidth, "0 GB/s", "above 0"),
    ],
)
def test_a_wrong_unit_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, "it")
