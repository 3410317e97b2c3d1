"""The report command, and the tables behind its charts."""

import html
import random
import re

import pytest
from pages import queries, two_ranks
from support import Log, run, sql

MS = 1_000_000


@pytest.fixture
def job(tmp_path):
    return two_ranks(tmp_path / "job")


def page_of(trace, tmp_path, *options):
    run("report", trace, "-o", tmp_path / "page.html", *options)
    return html.unescape((tmp_path / "page.html").read_text())


def test_the_default_output_is_report_html_and_never_an_input(job):
    run("report", cwd=job)
    assert (job / "report.html").read_text().startswith("<!doctype html>")
    trace = next(job.glob("*.pfw"))
    before = trace.read_bytes()
    for command in (
        ["report", job],
        ["diff", job, trace],
        ["diff", trace, sorted(set(job.glob("*.pfw")) - {trace})[0]],
    ):
        assert "one of the inputs" in run(*command, "-o", trace, status=1).stderr
    assert trace.read_bytes() == before


def test_a_diff_with_a_page_still_fails_on_its_limits(job, tmp_path):
    Log(1).save(tmp_path / "base", end=1000)
    run("diff", tmp_path / "base", job, "-o", tmp_path / "diff.html", "--fail-on", "wall>10%", status=3)
    assert "more time than the base" in (tmp_path / "diff.html").read_text()


def assert_queries_give_rows(trace, tmp_path):
    page_of(trace, tmp_path)
    found = queries(tmp_path / "page.html")
    assert len(found) > 5
    for query in found:
        assert sql(query, trace), query


def test_each_query_on_the_page_runs(make_trace, tmp_path):
    assert_queries_give_rows(make_trace("--events", 20_000, "--ranks", 4, "--epochs", 3), tmp_path)


@pytest.mark.parametrize(
    "case", ["darshan/pydarshan/ior_hdf5_example.darshan", "otf2/ping-pong-papi", "chrome/alexnet"]
)
def test_each_query_runs_on_other_formats(corpus, case, tmp_path):
    assert_queries_give_rows(corpus / case, tmp_path)


@pytest.mark.parametrize(
    ("io_us", "held_up", "start"),
    [
        (500, "yes", "I/O held this job up: the average rank was in I/O calls for 500 µs of 1.00 ms (50%)."),
        (100, "partly", "I/O slowed this job a little:"),
        (10, "no", "I/O did not hold this job up:"),
        (None, "unknown", "This trace records no file I/O"),
    ],
)
def test_the_verdict(tmp_path, io_us, held_up, start):
    log = Log(1)
    if io_us:
        log.io("write", "/a", 0, io_us, ret=1 << 20)
    [(found, sentence)] = sql("select held_up, sentence from verdict", log.save(tmp_path, end=1000))
    assert found == held_up and sentence.startswith(start)


def test_damage_is_stated_at_the_top(tmp_path):
    log = Log(1)
    log.io("read", "/a", 0, 1, ret=10)
    trace = log.save(tmp_path, end=1000)
    trace.write_text(trace.read_text() + '{"name":"rea')
    top = page_of(trace, tmp_path).split("</header>")[0]
    assert "as far as the trace shows" in top and '<li class="damage">' in top


def test_secrets_in_a_command_line_stay_off_the_page(tmp_path):
    log = Log(1)
    command = "train --hf-token s3cr3t --api_key=s3cr3t db.password=s3cr3t ftp://me:s3cr3t@host/x --tokenizer bpe"
    log.records[-1]["args"]["cmd"] = command
    page = page_of(log.save(tmp_path, end=10), tmp_path)
    assert "s3cr3t" not in page
    assert "train --hf-token *** --api_key=*** db.password=*** ftp://***@host/x --tokenizer bpe" in page


@pytest.mark.parametrize(
    "command",
    [
        "curl -H Authorization: Bearer s3cr3t",
        "curl -H PRIVATE-TOKEN: s3cr3t",
        "curl -H X-Api-Key:s3cr3t",
        'train --config {"token": "s3cr3t"}',
        'train --config {"password":"s3cr3t"}',
    ],
)
def test_secrets_in_headers_and_json_stay_off_the_page(tmp_path, command):
    log = Log(1)
    log.records[-1]["args"]["cmd"] = f"{command} --epochs 3"
    page = page_of(log.save(tmp_path, end=10), tmp_path)
    assert "s3cr3t" not in page and "*** --epochs 3" in page


def test_files_are_counted_by_use_and_ranks_have_their_totals(job, tmp_path):
    page = page_of(job, tmp_path)
    table = page.split("Files by use")[2].split("</table>")[0]
    assert re.findall(r'<td>(.*?)<|data-value="(\d+)"', table) == [
        *[("only read", ""), ("", "1"), ("", "10000"), ("", "10000")],
        *[("only written", ""), ("", "1"), ("", "5000"), ("", "5000")],
    ]
    chart = page.split("Each rank's total")[2].split("</figure>")[0]
    assert '"values":[10000,0]' in chart and '"values":[0,5000]' in chart


def test_ten_thousand_unlike_processes_make_a_small_page(tmp_path):
    draw, parts = random.Random(1), []
    for rank in range(10_000):
        log = Log(100 + rank, host=f"node{rank // 50}", rank=rank)
        for _ in range(3):
            at, name = draw.randrange(990_000), draw.choice(["read", "write"])
            log.io(name, f"/data/{rank}", at, 10_000, ret=draw.randrange(1 << 30))
        parts.append(log.text())
    (tmp_path / "wide.pfw").write_text("".join(parts))
    page = page_of(tmp_path / "wide.pfw", tmp_path)
    assert "The first 100 of 10,000 rows" in page and "A cell is 157 ranks" in page
    assert (tmp_path / "page.html").stat().st_size < 3_000_000


def test_heatmap(job):
    columns = "select rank, last_rank, elapsed_ns, bytes_read, bytes_written from "
    halves = [(0, 0, 0, 5000, 0), (0, 0, 500 * MS, 5000, 0), (1, 1, 0, 0, 2500), (1, 1, 500 * MS, 0, 2500)]
    assert sql(columns + "heatmap('500ms')", job) == halves
    assert sql(columns + "heatmap('1s', 2)", job) == [(0, 1, 0, 10_000, 5000)]
    assert "whole number" in run("sql", "select * from heatmap('1s', 0)", job, status=2).stderr


@pytest.mark.parametrize("case", ["darshan/e3sm_io_heatmaps_and_dxt", "pfw/dftracer-2.2.0-preload-aggregated"])
def test_a_heatmap_of_sums_adds_up_to_the_timeline(corpus, case):
    totals = "select sum(bytes_read), sum(bytes_written) from "
    assert sql(totals + "heatmap", corpus / case) == sql(totals + "timeline", corpus / case) != [(0, 0)]


def test_latencies_equal_counting_the_events(tmp_path):
    log, durations = Log(1), [0, 1, 2, 4, 5, 9, 10, 19, 20, 499, 500, 1023, 1024, 10**6, 10**9]
    for at, duration in enumerate(durations):
        log.io("read", "/a", at, duration, ret=1)
    found = sql("select from_ns, to_ns, reads from latencies", log.save(tmp_path))
    assert sum(reads for *_, reads in found) == len(durations)
    for first, last, reads in found:
        assert reads == sum(first <= 1000 * duration <= (last or 10**18) for duration in durations)


def test_offsets_place_each_call(job):
    cells = sql("select elapsed_ns, min(offset_bytes), sum(bytes_read) from offsets('/data/in') group by 1", job)
    assert sorted(cells) == [((100 * block + 10) * MS, 1000 * block // 256 * 256, 1000) for block in range(10)]


def test_lanes_hold_the_innermost_call(job):
    found = sql("select activity, activity_ns, busy_ns from lanes('200ms') where rank = 1", job)
    solve = ("solve", 200 * MS, 200 * MS)
    assert found == [solve, solve, ("solve", 100 * MS, 200 * MS), solve]
    assert sql("select activity from lanes('50ms') where rank = 1 and elapsed_ns = 500000000", job) == [("write",)]


def test_readings_are_means_and_traffic_is_a_rate(tmp_path):
    log = Log(1)
    for at, busy, moved in [(0, 10, 999), (250_000, 30, 1000), (750_000, 50, 1000)]:
        log.record("cpu", "sys", 2, {"user_pct": busy}, ts=log.origin + at)
        log.record("disk.sda", "sys", 2, {"read_bytes": moved}, ts=log.origin + at)
    found = sql("select name, value from readings('500ms')", log.save(tmp_path, end=1_000_000))
    assert found == [
        ("cpu.user_pct", 20),
        ("cpu.user_pct", 50),
        ("disk.sda.read_bytes", 4000),
        ("disk.sda.read_bytes", 2000),
    ]


def test_darshan_tables_equal_pydarshans_summary(corpus):
    log = corpus / "darshan/pydarshan/ior_hdf5_example.darshan"
    sizes = sql("select request_bytes, requests from darshan_common_sizes where module = 'posix'", log)
    assert sizes == [(262144, 32), (512, 9), (544, 5), (328, 3)]
    columns = "files, read_write_files, reads, writes, opens, stats, seeks"
    assert sql(f"select {columns} from layer_io where layer = 'posix'", log) == [(1, 1, 36, 23, 22, 4, 53)]
    assert sql("select path, files from files('mount')", log) == [("/global/cscratch1", 1)]


def test_the_verdict_counts_waiting_in_collective_calls(corpus):
    """Few of these ranks write, but PyDarshan's I/O cost has all of them in MPI-IO for most of the run."""
    [(held_up, share)] = sql("select held_up, cost_share from verdict", corpus / "darshan/e3sm_io_heatmaps_and_dxt")
    assert held_up == "yes" and share > 0.9


def test_a_stacked_layer_has_a_heatmap_of_its_own(corpus):
    query = "select sum(bytes_written) from heatmap('10s', 8, 'mpiio')"
    [(written,)] = sql(query, corpus / "darshan/e3sm_io_heatmaps_and_dxt")
    assert written == pytest.approx(77_443_309_585, rel=1e-4)  # PyDarshan's heatmap, which rounds each bin
