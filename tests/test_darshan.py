"""The analyses on Darshan logs, which have counters in place of calls."""

import struct
import sys
import zlib

import pytest
from support import ROOT, rows, run, sql

sys.path.insert(0, str(ROOT / "benches"))
from format_inputs import START, darshan_log, dxt_record, heatmap_record, posix_record, record

NAMES = ["/data/a", "/data/b", "heatmap:POSIX", "heatmap:STDIO", "<STDOUT>"]
MIB = 1 << 20
# The positions of the counters that the tests set.
POSIX = {
    **{"opens": 0, "reads": 3, "writes": 4, "bytes_read": 14, "bytes_written": 15, "max_byte_read": 16},
    **{"consec_reads": 18, "consec_writes": 19, "seq_reads": 20, "seq_writes": 21, "misaligned": 25, "reads_1k": 31},
    **{"slowest_rank": 67, "read_time": 77, "write_time": 78, "slowest_time": 83},
}


def posix(rank=0, file=0, **counters):
    """By default, 2,000 consecutive reads of a MiB in 40 s."""
    values = {"opens": 1, "reads": 2000, "consec_reads": 1999, "seq_reads": 1999, "read_time": 40}
    values |= {"bytes_read": 2000 * MIB, "max_byte_read": 2000 * MIB - 1, **counters}
    return record(file, rank, (69, 17), {POSIX[name]: value for name, value in values.items()})


def stdio(file, bytes_read, seconds):
    return record(file, 0, (14, 15), {0: 1, 2: 10, 7: bytes_read, 16: seconds})


def mpiio(independent, collective):
    return record(0, -1, (51, 17), {2: independent, 4: collective, 14: 2000 * MIB, 59: 40, 65: 20})


def save(path, nprocs=1, start=START, jobid=42, **modules):
    slots = {"posix": (1, 4), "mpiio": (2, 3), "stdio": (9, 2), "dxt": (10, 1), "heatmap": (15, 1)}
    stored = {slots[name][0]: (slots[name][1], records) for name, records in modules.items()}
    path.write_bytes(darshan_log(NAMES, stored, nprocs, start, jobid))
    return path


def traced(rank, *starts):
    return dxt_record(
        0, rank, b"".join(struct.pack("<qqdd", 4096 * n, 4096, at, at + 1) for n, at in enumerate(starts))
    )


def read_over_time(path):
    return sql("select elapsed_ns / 1000000000, bytes_read from timeline('10s') where bytes_read > 0 order by 1", path)


def test_counters_and_traced_calls_are_never_both_counted(tmp_path):
    log = save(tmp_path / "a.darshan", 2, posix=[posix_record(0, -1, 3)], dxt=[traced(0, 1, 2), traced(1, 15)])
    summary = rows("summary", log)
    assert (summary["events"], summary["processes"], summary["bytes_read"]) == (3, 2, 3 * 4096)
    assert sql("select process, rank, reads from file_io", log) == [(None, None, 3)]
    assert sql("select rank, file, posix_reads from darshan_posix", log) == [(None, "/data/a", 3)]
    assert sql("select calls from profile where name = 'read'", log) == [(3,)]
    assert sql("select count(*) from darshan_h5d", log) == [(0,)]
    assert [(size["to_bytes"], size["reads"]) for size in summary["request_sizes"]] == [(10240, 3)]


def test_a_module_has_the_size_of_its_streams(tmp_path):
    records = [posix(0), posix(1, reads=7)]
    stored = sum(len(zlib.compress(stream)) for stream in records)
    log = save(tmp_path / "a.darshan", 2, posix=records)
    assert sql("select module, stored_bytes from darshan_modules", log) == [("POSIX", stored)]


def test_logs_of_one_job_share_a_clock_and_join_their_heatmaps(tmp_path):
    save(
        tmp_path / "me_app_id42-7_1.darshan",
        posix=[posix(bytes_read=30)],
        heatmap=[heatmap_record(2, 0, 5, [10, 0, 20])],
    )
    save(
        tmp_path / "me_app_id42-8_1.darshan",
        start=START + 10,
        posix=[posix(bytes_read=8, read_time=50)],
        heatmap=[heatmap_record(2, 0, 20, [8])],
    )
    summary = rows("summary", tmp_path)
    assert (summary["processes"], summary["files"], summary["bytes_read"], summary["wall_ns"]) == (
        2,
        1,
        38,
        110 * 10**9,
    )
    assert (summary["read_bandwidth"], summary["darshan_estimate"][0]["agg_perf_by_slowest"]) == (None, 38 / MIB / 50)
    assert read_over_time(tmp_path) == [(0, 10), (10, 24), (20, 4)]
    assert sql("select distinct reads from timeline", tmp_path) == [(None,)]


def test_a_heatmap_stands_in_only_where_calls_are_missing(tmp_path):
    modules = {"posix": [posix_record(0, 0, 2)], "heatmap": [heatmap_record(2, 0, 50, [8192])]}
    assert read_over_time(save(tmp_path / "whole", dxt=[traced(0, 1, 31)], **modules)) == [(0, 4096), (30, 4096)]
    assert sum(read for _, read in read_over_time(save(tmp_path / "part", dxt=[traced(0, 1)], **modules))) == 8192
    streams = save(
        tmp_path / "stdio", stdio=[stdio(0, 30, 1), stdio(4, 70, 1)], heatmap=[heatmap_record(3, 0, 10, [100])]
    )
    assert read_over_time(streams) == [(0, 30)], "standard streams are not job bytes"
    assert "only totals" in run("timeline", save(tmp_path / "none", posix=[posix()]), status=1).stderr


def test_unrelated_jobs_get_a_row_each(tmp_path):
    save(tmp_path / "a.darshan", jobid=1, posix=[posix(bytes_read=5 * MIB, read_time=2)])
    save(tmp_path / "b.darshan", 4, START + 1, jobid=2, posix=[posix(bytes_read=7)])
    assert "2 separate runs" in run("summary", tmp_path, status=1).stderr
    runs = rows("compare", tmp_path)
    assert [(row["ranks"], row["bytes_read"]) for row in runs] == [(1, 5 * MIB), (4, 7)]
    assert runs[0]["agg_perf_by_slowest"] == 2.5
    assert sql("select jobid from darshan_logs", tmp_path, "--run", "2") == [(2,)]
    assert rows("summary", tmp_path, "--run", "all")["bytes_read"] == 5 * MIB + 7


def test_files_take_their_pattern_from_counters(tmp_path):
    log = save(tmp_path / "a.darshan", posix=[posix(), posix(file=1, consec_reads=0, seq_reads=1000)])
    found = sql("select path, size_bytes, access, bytes_reread from files order by path", log)
    assert found == [("/data/a", 2000 * MIB, "sequential", None), ("/data/b", 2000 * MIB, "random", None)]


def test_merge_needs_traced_calls(tmp_path):
    log = save(tmp_path / "a.darshan", 2, posix=[posix_record(0, -1, 9)], dxt=[traced(0, 1), traced(1, 2)])
    assert "only the reads and writes that DXT traced" in run("merge", log, "-o", tmp_path / "out.pfw").stderr
    assert sql("select rank, bytes_read from file_io order by rank", tmp_path / "out.pfw") == [(0, 4096), (1, 4096)]
    assert rows("summary", tmp_path / "out.pfw")["processes"] == 2
    assert "only with DXT" in run("merge", save(log, posix=[posix()]), "-o", tmp_path / "no.pfw", status=1).stderr


WRITES = {"writes": 2000, "consec_writes": 1999, "seq_writes": 1999, "write_time": 40, "bytes_written": 2000 * MIB}
# For each rule, a log on which it fires, and a similar one that is healthy.
RULES = {
    "small_requests": [{"posix": [posix(reads_1k=n, bytes_read=8 * MIB)]} for n in (2000, 900)],
    "misaligned_requests": [{"posix": [posix(misaligned=n)]} for n in (1500, 100)],
    "rereads": [{"posix": [posix(max_byte_read=size * MIB)]} for size in (100, 1900)],
    "random_access": [{"posix": [posix(consec_reads=n, seq_reads=max(n, 1000))]} for n in (0, 1990)],
    "bulk_stdio": [{"posix": [posix()], "stdio": [stdio(1, size * MIB, 30)]} for size in (1000, 10)],
    "independent_mpiio": [{"nprocs": 2, "mpiio": [mpiio(*calls)]} for calls in ((2000, 0), (0, 2000))],
    "shared_without_mpiio": [
        {"nprocs": 2, "posix": [posix(-1, **WRITES)], **more} for more in ({}, {"mpiio": [mpiio(0, 2000)]})
    ],
    "uneven_shared_files": [{"nprocs": 4, "posix": [posix(-1, slowest_time=time)]} for time in (30, 11)],
    "stragglers": [{"nprocs": 3, "posix": [posix(0), posix(1), posix(2, read_time=time)]} for time in (70, 42)],
}


@pytest.mark.parametrize("rule", RULES)
def test_findings_from_counters(tmp_path, rule):
    sick, healthy = (save(tmp_path / name, **log) for name, log in zip("ab", RULES[rule], strict=True))
    [finding] = rows("findings", sick)
    assert finding["rule"] == rule and any(sql(finding["sql"], sick)[0])
    assert rows("findings", healthy) == []
