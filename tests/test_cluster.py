"""A scheduler and two executors, as separate processes on loopback, against the same commands without them."""

import json
import os
import re
import shutil
import signal
import socket
import ssl
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pydft_analyzer as dft
import pytest
from stored_job import write_job, write_other_formats
from support import BINARY, ROOT, Log, found, rows, run

LARGE = ("--events=700000", "--ranks=4")
TOTALS = "select cat, name, count(*), sum(dur_ns), sum(bytes) from events group by 1, 2 order by 1, 2"
BY_FACTS = """select process, host, rank, epoch, step is null, count(*), count(distinct file), max(file), max(args)
    from events group by all order by all"""
COMMANDS = [["summary"], ["bandwidth", "--by=rank"], ["timeline"], ["epochs"], ["sql", TOTALS], ["sql", BY_FACTS]]
JOINS = ["inner", "left", "right", "full", "left semi", "left anti", "right semi", "right anti"]
QUERIES = [
    "select count(*) from events",
    "select * from events order by process, start_ns, id limit 50 offset 3",
    "select count(*) from (select * from events limit 7)",
    "select * from events where false",
    "select file, sum(json_get_int(args, 'ret')) from events group by 1 order by 2 desc, 1 limit 10",
    "select name, median(dur_ns), count(distinct file) from events group by rollup(name) order by all",
    "select name, sum(self_ns), max(depth) from calls group by 1 order by 1",
    "select count(*) from events, calls where call_id < 3",
    "select count(*) from events, (select 1 from calls limit 3)",
    "select * from bandwidth('rank') b join (select rank, count(*) from events group by 1) using (rank) order by 1",
    "select count(*) from events where dur_ns > (select avg(dur_ns) from events)",
    "select count(*) from events where rank not in (select rank from events where op = 'write' and rank > 0)",
    "select count(*) from events where epoch not in (select epoch from events where rank = 0)",
    "select count(*) from events where rank = 0 or process in (select process from processes where pid % 2 = 0)",
    "select count(*) from processes p where exists (select 1 from events where process = p.process and dur_ns > p.pid)",
    "select max(gap) from (select start_ns - lag(start_ns) over (partition by tid order by id) gap from events)",
    "select sum(n * id) from (select id, row_number() over (order by start_ns, process, id) n from events)",
    "select count(*) from (select name from events union all select name from calls union all select 'x')",
    "select name from events except select name from events where rank = 0 and op = 'read' order by 1",
    "with recursive t(n) as (select 1 union all select n + 1 from t where n < 3) select count(*) from t, events",
    "select count(*) from events, generate_series(1, 3)",
    *(
        f"select count(*) from {left} a {join} join {right} b on {condition}"
        for join in JOINS
        for left, right in [("events", "processes"), ("processes", "events")]
        for condition in ["a.process = b.process + 5", "a.process > b.process + 5"]
    ),
]


class Cluster:
    def __init__(self, folder, executors):
        self.folder, self.processes = folder, []
        (folder / "tmp").mkdir()
        self.env = {**os.environ, "DFT_CLUSTER_SECRET": str(folder / "keys/secret"), "TMPDIR": str(folder / "tmp")}
        self.scheduler = self.start("scheduler", "scheduler", "--port=0")
        self.address = self.scheduler.stdout.readline().strip()
        self.executors = [
            self.start(number, "executor", "--scheduler", self.address, "--threads=1") for number in range(executors)
        ]
        self.wait_until(lambda: all("executor:" in self.log(number) for number in range(executors)))

    def start(self, name, *arguments):
        with open(self.folder / f"{name}.log", "w") as log:
            options = {"env": self.env, "cwd": "/", "stdout": subprocess.PIPE, "stderr": log, "text": True}
            self.processes.append(subprocess.Popen([BINARY, "cluster", *arguments], **options))
        return self.processes[-1]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def tasks(self):
        """How many each executor has finished."""
        return [self.log(number).count("finished:") for number in range(len(self.executors))]

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.002)

    def run(self, *arguments, **options):
        return run(*arguments, "--cluster", self.address, **{"env": self.env, **options})

    def launch(self, *arguments):
        command = [BINARY, *arguments, "--cluster", self.address, "--format=json"]
        return subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def assert_same(self, *arguments, may_fail=False, **options):
        """The status, the rows and the warnings are those without a cluster."""
        command = [BINARY, *arguments, "--format=json"]
        here = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
        assert may_fail or here.returncode == 0, (arguments, here.stderr)
        there = self.run(*command[1:], status=here.returncode, **options)
        assert there.stdout == here.stdout, arguments
        # A query that streams its input meets only the problems that bear on its columns.
        assert set(here.stderr.splitlines()) <= set(there.stderr.splitlines()), arguments

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.terminate()
            process.communicate(timeout=60)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), 2) as started:
        yield started


@pytest.fixture(scope="module")
def store(cluster, make_trace, tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "run.store"
    cluster.run("export", make_trace(*LARGE), "--to=parquet", "-o", path.name, cwd=path.parent)
    return path


def test_both_executors_work_and_the_results_are_true(cluster, make_trace):
    folder = make_trace(*LARGE)
    truth = json.loads((folder / "truth.json").read_text())
    for command in COMMANDS:
        before = cluster.tasks()
        cluster.assert_same(*command, folder)
        assert all(now > then for now, then in zip(cluster.tasks(), before, strict=True)), command
    query = "select epoch, sum(bytes) as bytes_read from events where op = 'read' group by 1 order by 1"
    expected = [{key: epoch[key] for key in ("epoch", "bytes_read")} for epoch in truth["epochs"]]
    assert json.loads(cluster.run("sql", query, folder, "--format=json").stdout) == expected


def test_a_store_is_written_and_read_there(cluster, make_trace, store, tmp_path):
    run("export", make_trace(*LARGE), "--to=parquet", "-o", tmp_path / "local")
    for path in (tmp_path / "local").glob("*/*.parquet"):
        assert path.read_bytes() == (store / path.parent.name / path.name).read_bytes(), path
    assert list(store.parent.iterdir()) == [store]
    for command in COMMANDS:
        cluster.assert_same(*command, store)
    cluster.assert_same("sql", BY_FACTS, store, "--rank=1-2")


def test_sql_of_every_shape(cluster, make_trace, tmp_path):
    folder = make_trace("--events=20000", "--ranks=3")
    run("export", folder, "--to=parquet", "-o", tmp_path / "run.store")
    cases = [(query, path) for query in QUERIES for path in (folder, tmp_path / "run.store")]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda case: cluster.assert_same("sql", *case), cases))
    cluster.assert_same("sql", "select bytes / (rank - rank) from events", folder, may_fail=True)
    cluster.run("sql", f"copy ({TOTALS}) to 'totals.csv'", folder, cwd=tmp_path)
    assert len((tmp_path / "totals.csv").read_text().splitlines()) == len(rows("sql", TOTALS, folder)) + 1


def test_hashes_epochs_and_copies_that_cross_files(cluster, tmp_path):
    folder = write_job(tmp_path / "job")
    child = Log(12, "node0", ppid=10)
    child.files.add("/data/0-1.npz")
    child.io("read", "/data/0-1.npz", 1500, 5, ret=77)
    path = child.save(folder)
    query = "select file, rank, epoch from events where bytes = 77"
    answer = cluster.run("sql", query, folder, "--format=json").stdout
    assert json.loads(answer) == [{"file": "/data/0-1.npz", "rank": 0, "epoch": 1}]
    shutil.copy(path, folder / "copy.pfw")
    (folder / "cut.pfw").write_text(Log(13).text()[:-9])
    for options in ([], ["--from=1ms", "--path=/data/0"], ["--host=node1"], ["--epoch-region=compute"], ["--strict"]):
        for command in COMMANDS:
            cluster.assert_same(*command, "job", *options, cwd=tmp_path, may_fail="--strict" in options)


def test_other_formats_and_bad_input(cluster, tmp_path):
    write_other_formats(tmp_path / "formats")
    write_job(tmp_path / "job")
    (tmp_path / "deep.pfw").write_text('{"ph":' + "[" * 999)
    for paths in (["formats"], ["formats", "job"], ["job", "deep.pfw"]):
        for command in [*COMMANDS, ["sql", "select * from darshan_posix"]]:
            cluster.assert_same(*command, *paths, cwd=tmp_path, may_fail="deep.pfw" in paths)
    assert "does not run on a cluster" in cluster.run("merge", tmp_path / "job", status=2).stderr


def test_the_corpus(cluster, corpus):
    cases = [(*command, case, "--run=all") for case in corpus.glob("*/*") if case.is_dir() for command in COMMANDS]
    cases += [("sql", BY_FACTS, case) for case in corpus.glob("pfw/*") if case.is_dir()]
    assert len(cases) > 200
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda case: cluster.assert_same(*case, may_fail=case[0] == "timeline"), cases))


def test_python(cluster, make_trace, monkeypatch, tmp_path):
    monkeypatch.setenv("DFT_CLUSTER_SECRET", cluster.env["DFT_CLUSTER_SECRET"])
    folder = make_trace("--events=20000", "--ranks=3")
    there, here = dft.read(folder, frame="arrow", cluster=cluster.address), dft.read(folder, frame="arrow")
    ranks = here.sql("select 1 as rank")
    for ask in (
        lambda trace: trace.sql(BY_FACTS),
        lambda trace: trace.sql("select count(*) from events join wanted using (rank)", wanted=ranks),
        lambda trace: trace.summary(),
        lambda trace: trace.bandwidth("host"),
        lambda trace: trace.timeline("10ms"),
        lambda trace: trace.epochs(),
        lambda trace: dft.read(trace.export(tmp_path / "run.store", to="parquet"), frame="arrow").calls,
    ):
        before = sum(cluster.tasks())
        assert ask(there).equals(ask(here))
        assert sum(cluster.tasks()) > before


def test_nobody_is_served_without_the_secret(cluster, make_trace, tmp_path):
    folder, secret = make_trace(*LARGE), cluster.env["DFT_CLUSTER_SECRET"]
    assert stat.S_IMODE(os.stat(secret).st_mode) == 0o600
    assert [stat.S_IMODE(path.stat().st_mode) for path in (cluster.folder / "tmp").iterdir()] == [0o700] * 2
    before = cluster.tasks()
    with Cluster(tmp_path, 0) as other:
        assert "refused" in cluster.run("summary", folder, env=other.env, status=1).stderr
        assert "refused" in run("cluster", "executor", "--scheduler", cluster.address, env=other.env, status=1).stderr
    nobody = {**cluster.env, "DFT_CLUSTER_SECRET": str(tmp_path / "none")}
    assert "no secret" in cluster.run("summary", folder, env=nobody, status=1).stderr
    os.chmod(shutil.copy(secret, tmp_path / "none"), 0o644)
    assert "others can read" in cluster.run("summary", folder, env=nobody, status=1).stderr

    def answers(address, certificate, tls=True):
        """Whether a service begins HTTP/2 with a client that, unlike ours, accepts any server."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols(["h2"])
        if certificate:
            context.load_cert_chain(certificate)
        with socket.create_connection(address.split(":"), timeout=30) as plain:
            try:
                with context.wrap_socket(plain) if tls else plain as connection:
                    connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
                    return connection.recv(9)[3:4] == b"\4"
            except (ssl.SSLError, ConnectionError):
                return False

    for address in (cluster.address, cluster.log(0).split()[1], cluster.log(1).split()[1]):
        assert address.startswith("127.0.0.1:")
        assert answers(address, secret)
        assert not answers(address, None) and not answers(address, None, tls=False)
        assert not answers(address, other.env["DFT_CLUSTER_SECRET"])
    assert cluster.tasks() == before


def test_lost_processes_give_the_right_answer_or_a_clear_error(make_trace, tmp_path):
    folder = make_trace(*LARGE)

    def lose(case):
        command, victims, cause = case
        home = tmp_path / f"{command[0]}-{len(victims)}-{victims[0]}"
        home.mkdir()
        with Cluster(home, 2) as cluster, cluster.launch(*command, folder) as client:
            cluster.wait_until(lambda: min(cluster.tasks()) > 0)
            for victim in victims:
                cluster.processes[victim].kill()
            out, errors = client.communicate(timeout=120)
        # On a busy machine the job can be done before the signals arrive.
        if cause is None or client.returncode == 0:
            assert json.loads(out or "null") == rows(*command, folder), errors
        else:
            assert (client.returncode, out) == (1, "") and cause in errors, errors

    cases = [
        (["summary"], [1], None),
        (["sql", BY_FACTS], [2], None),
        (["epochs"], [1, 2], "executor"),
        (["epochs"], [0], "scheduler"),
    ]
    # Together, since each waits for the scheduler to give an executor up.
    with ThreadPoolExecutor(len(cases) + 1) as pool:
        alone = pool.submit(without_executors, tmp_path, folder)
        list(pool.map(lose, cases))
        assert "has no executor" in alone.result()


def without_executors(home, folder):
    with Cluster(home, 0) as cluster:
        return cluster.run("summary", folder, status=1).stderr


def test_interrupts_leave_nothing_behind(make_trace, tmp_path):
    (out := tmp_path / "out").mkdir()
    with Cluster(tmp_path, 1) as cluster:
        with cluster.launch("export", make_trace(*LARGE), "--to=parquet", "-o", out / "run.store") as client:
            cluster.wait_until(lambda: cluster.tasks()[0] > 0)
            client.send_signal(signal.SIGINT)
        assert client.returncode == 130
        cluster.assert_same("summary", make_trace(*LARGE))
        cluster.wait_until(lambda: not found(tmp_path, "tmp/*/*/*/*"))
    assert [process.returncode for process in cluster.processes] == [0, 0]
    assert not list(out.iterdir()) and not list((tmp_path / "tmp").iterdir())


def test_the_slurm_script_runs_with_a_stand_in_for_srun(tmp_path):
    write_job(tmp_path / "traces")
    (tmp_path / "srun").write_text('#!/bin/sh\nshift 2\nexec "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    script = re.search(r"#!/bin/bash.*?(?=```)", (ROOT / "docs/cluster.md").read_text(), re.DOTALL)[0]
    env = {"PATH": f"{tmp_path}:{BINARY.parent}:{os.environ['PATH']}", "HOME": tmp_path, "SLURM_CPUS_ON_NODE": "2"}
    command = ["bash", "-e", "-c", script.replace("0.0.0.0", "127.0.0.1")]
    done = subprocess.run(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True, timeout=120, check=True)
    assert done.stdout.split()[-1] == str(4 * 4096)
    assert (tmp_path / ".config/dft-analyze/cluster-secret.pem").exists()


def test_an_executor_outlives_a_restart_of_its_scheduler(tmp_path):
    with Cluster(tmp_path, 1) as cluster:
        cluster.scheduler.kill()
        cluster.scheduler.wait()
        cluster.start("again", "scheduler", "--port", cluster.address.split(":")[1])
        cluster.assert_same("summary", write_job(tmp_path / "job"))


def test_no_row_counts_twice_when_an_executor_is_lost_between_shuffles(make_trace, tmp_path):
    folder = make_trace(*LARGE)
    query = "select count(*) n, sum(calls) c from (select id, process, args, count(*) calls from events group by all)"
    events = json.loads((folder / "truth.json").read_text())["events"]
    with Cluster(tmp_path, 2) as cluster, cluster.launch("sql", query, folder) as client:
        # The first job, which settles the facts, has one task in its second stage.
        def passed_on(number):
            return cluster.log(number).count("of stage 2") > 1

        cluster.wait_until(lambda: passed_on(0) or passed_on(1))
        cluster.executors[passed_on(0)].kill()
        out, errors = client.communicate(timeout=120)
    assert json.loads(out or "null") == [{"n": events, "c": events}], errors
