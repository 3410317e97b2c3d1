"""Sampled counters agree with known loads."""

import itertools
import os
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support import BINARY, rows
from tracing import Trace, record, run

SPIN = "import time\nheld = b'x' * (200 << 20)\nwhile time.process_time() < 1: pass"

NVML = """
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 2, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) { return *device = 40 + index, 0; }
int nvmlDeviceGetUtilizationRates(long device, unsigned *rates) { return rates[0] = device, device == 41 ? 3 : 0; }
int nvmlDeviceGetMemoryInfo(long device, unsigned long long *memory) { return memory[2] = device << 30, 0; }
"""


def series(trace, name, key):
    return [(it["ts"], it["args"][key]) for it in trace.counters if it["name"] == name and key in it["args"]]


def values(trace, name, key):
    return [value for _, value in series(trace, name, key)]


def total(trace, prefix, key):
    return sum(it["args"].get(key, 0) for it in trace.counters if it["name"].startswith(prefix))


def busy_seconds(trace, name, *keys):
    times = [trace.named("start")[0]["ts"], *(ts for ts, _ in series(trace, name, keys[0]))]
    shares = [sum(each) for each in zip(*(values(trace, name, key) for key in keys), strict=True)]
    return sum(share / 100 * (end - start) / 1e9 for share, start, end in zip(shares, times, times[1:], strict=False))


def require_disk(folder):
    if not Path(f"/sys/dev/block/{os.major(folder.stat().st_dev)}:{os.minor(folder.stat().st_dev)}").exists():
        pytest.skip("the temporary folder is not on a disk")


def test_a_spinning_process_shows_in_its_own_and_the_hosts_counters(traces):
    record(traces, [sys.executable, "-c", SPIN], ["--sample-every", "50ms"])
    trace = Trace(traces)
    assert 0.8 < busy_seconds(trace, "process", "cpu_pct") < 1.1
    assert 200 << 20 < max(values(trace, "process", "resident_bytes")) < 260 << 20
    cores = {it["name"] for it in trace.counters if it["name"].startswith("cpu.")}
    assert len(cores) == os.cpu_count()
    assert sum(busy_seconds(trace, core, "user_pct", "system_pct") for core in cores) > 0.8
    assert total(trace, "context_switches", "value") > 0 and min(values(trace, "memory", "cached_bytes")) > 0


def test_a_synced_write_reaches_the_device_once(data, traces):
    require_disk(data)
    write = "dd if=/dev/zero bs=1M count=32 conv=fsync status=none"
    # The first writer lives long enough to be sampled, and its parent then inherits its counts.
    record(traces, ["sh", "-c", f"({write} of=a; sleep 0.3); sleep 0.2; {write} of=b"], cwd=data)
    trace = Trace(traces)
    assert total(trace, "process", "write_bytes") == pytest.approx(64 << 20, rel=0.1)
    assert total(trace, "disk.", "write_bytes") >= 64 << 20


def test_a_file_is_read_from_the_disk_and_then_from_the_page_cache(data, tmp_path):
    require_disk(data)
    run(["dd", "if=/dev/urandom", "of=f", "bs=1M", "count=32", "conv=fsync", "oflag=nocache"], cwd=data)
    run(["dd", "if=f", "iflag=nocache", "count=0"], cwd=data)
    for name, share in (("cold", 0), ("warm", 1)):
        record(tmp_path / name, ["dd", "if=f", "of=/dev/null", "bs=1M"], cwd=data)
        assert rows("summary", tmp_path / name)["cached_share"] == pytest.approx(share, abs=0.1)


def test_traffic_shows_on_its_interface(traces):
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=lambda: server.accept()[0].makefile("rb").read(), daemon=True).start()
        send = f"import socket; socket.create_connection({server.getsockname()}).sendall(bytes(30_000_000))"
        record(traces, [sys.executable, "-c", f"{send}; import time; time.sleep(0.2)"])
    assert total(Trace(traces), "net.lo", "sent_bytes") >= 30_000_000


def test_gpus_are_read_through_nvml(data, traces):
    (data / "nvml.c").write_text(NVML)
    run(["cc", "-shared", "-fPIC", "-o", "libnvidia-ml.so.1", "nvml.c"], cwd=data)
    record(traces, ["true"], env={"LD_LIBRARY_PATH": data})
    trace = Trace(traces)
    assert (values(trace, "gpu.0", "busy_pct")[0], values(trace, "gpu.0", "memory_bytes")[0]) == (40, 40 << 30)
    assert (values(trace, "gpu.1", "busy_pct"), values(trace, "gpu.1", "memory_bytes")[0]) == ([], 41 << 30)
    assert "GPU" not in trace.values("missing_counters")


def test_ranks_on_one_host_sample_it_once(mpi, traces):
    run([*mpi.launch(3), BINARY, "record", "-o", traces, "--", "sleep", "1"])
    trace = Trace(traces)
    assert len({it["pid"] for it in trace.counters if it["name"] == "memory"}) == 1
    assert len({it["pid"] for it in trace.counters if it["name"] == "process"}) == 3


def test_system_only_watches_for_the_duration(traces):
    run([BINARY, "record", "-o", traces, "--system-only", "--duration", "1s"])
    trace = Trace(traces)
    times = [ts for ts, _ in series(trace, "memory", "used_bytes")]
    assert statistics.median(b - a for a, b in itertools.pairwise(times)) == pytest.approx(1e8, rel=0.5)
    assert trace.named("end")[0]["ts"] - trace.named("start")[0]["ts"] >= 1e9


def test_system_only_ends_on_ctrl_c(traces):
    with subprocess.Popen([BINARY, "record", "-o", traces, "--system-only"], stderr=subprocess.DEVNULL) as watcher:
        while not any(path.stat().st_size for path in traces.glob("*.gz")):
            assert watcher.poll() is None
            time.sleep(0.1)
        watcher.send_signal(signal.SIGINT)
    assert watcher.returncode == 0 and Trace(traces).named("end")


def test_sampling_can_be_turned_off(traces):
    record(traces, ["true"], ["--sample-every", "0"])
    assert len(Trace(traces).files) == 1


@pytest.mark.parametrize("text", ["fast", "-1s", "1e30s", "5 parsecs"])
def test_a_bad_time_is_a_usage_error(text, traces):
    result = record(traces, ["true"], [f"--sample-every={text}"], check=False)
    assert result.returncode == 2 and "is not a time" in result.stderr
