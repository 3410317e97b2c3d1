"""MPI calls, from C and through mpi4py, under MPICH and Open MPI."""

import json
import sys

import pytest
from support import BINARY, rows, sql
from tracing import PROGRAMS, Trace, record, require, run

# For ranks 0, 1 and 2 in turn, the ints sent and received.
COLLECTIVES = {
    "MPI_Bcast": [(0, 10), (10, 0), (0, 10)],
    "MPI_Reduce": [(10, 0), (10, 10), (10, 0)],
    "MPI_Iallreduce": [(10, 10)] * 3,
    "MPI_Gather": [(10, 0), (10, 30), (10, 0)],
    "MPI_Scatterv": [(0, 1), (6, 2), (0, 3)],
    "MPI_Allgatherv": [(1, 6), (2, 6), (3, 6)],
    "MPI_Alltoallv": [(6, 3), (6, 6), (6, 9)],
    "MPI_Reduce_scatter_block": [(30, 10)] * 3,
}


@pytest.fixture
def messages(mpi, build):
    return build("messages.c", "-w", *mpi.flags("mpi"))


def with_ranks(trace):
    ranks = {record["pid"]: int(record["args"]["value"]) for record in trace.metadata if record["name"] == "PR"}
    events = [
        {**event, **event["args"], "rank": ranks[event["pid"]]} for event in trace.events if "MPI" in event["cat"]
    ]
    return sorted(events, key=lambda event: event["rank"])


def test_a_c_program_has_exact_messages_collectives_and_files(mpi, messages, data, traces):
    run([*mpi.launch(3), BINARY, "record", "-o", traces, "--", messages], cwd=data)
    trace = Trace(traces)
    events = with_ranks(trace)

    # The communicator reverses the ranks, so each sends to the world rank before it.
    expected = sorted((rank, (rank + 2) % 3, tag, 4 * tag) for rank in range(3) for tag in [*range(1, 14), 12])
    assert sorted((it["rank"], it["to"], it["tag"], it["bytes"]) for it in events if "to" in it) == expected
    assert sorted((it["from"], it["rank"], it["tag"], it["bytes"]) for it in events if "from" in it) == expected
    assert len({it["comm"] for it in events if "tag" in it}) == 1
    assert [it["name"] for it in events if it.get("ret") == -1] == ["MPI_Send"] * 3

    analysed = "select sender, receiver, tag, bytes from messages where recv_ns >= send_ns order by 1, 2, 3"
    assert sql(analysed, traces) == expected
    assert sql("select kind from problems", traces) == []
    gathered = "select rank, root, bytes_sent, bytes_received from collectives where op = 'gather' order by 1"
    assert sql(gathered, traces) == [(0, 1, 40, 0), (1, 1, 40, 120), (2, 1, 40, 0)]

    for name, ints in COLLECTIVES.items():
        assert [(it["sent"] / 4, it["received"] / 4) for it in events if it["name"] == name] == ints, name
    assert {it["root"] for it in events if "root" in it} == {1}

    transfers = [(it["name"], it["file"], it["bytes"]) for it in events if it["cat"] == "MPIIO" and "bytes" in it]
    assert (
        transfers
        == [("MPI_File_write_at_all", f"{data}/shared", 4000), ("MPI_File_read_at", f"{data}/shared", 1000)] * 3
    )
    assert trace.totals(data / "shared") == {"bytes_read": 3000, "bytes_written": 12000}


def test_mpi4py_has_exact_totals(mpi, data, traces):
    result = record(traces, [*mpi.launch(2), mpi.bin / "python", PROGRAMS / "mpi_scenario.py", data])
    trace = Trace(traces)
    events = with_ranks(trace)

    def total(is_counted):
        return sum(event["bytes"] for event in events if is_counted(event))

    assert json.loads(result.stdout) == {
        **trace.totals(data),
        "mpiio_bytes_read": total(lambda event: "File_read" in event["name"]),
        "mpiio_bytes_written": total(lambda event: "File_write" in event["name"]),
        "p2p_bytes_sent": total(lambda event: "to" in event),
        "p2p_bytes_received": total(lambda event: "from" in event),
        "bcast_bytes": total(lambda event: event["name"] == "MPI_Bcast"),
        "allreduce_bytes": total(lambda event: event["name"] == "MPI_Allreduce"),
    }


def test_the_analyses_see_messages_and_do_not_add_mpi_io_to_posix(mpi, data, traces, tmp_path):
    command = [*mpi.launch(2), BINARY, "record", "-o", traces, mpi.bin / "python", PROGRAMS / "mpi_scenario.py", data]
    truth = json.loads(run(command).stdout)
    run([BINARY, "merge", traces, "-o", tmp_path / "merged.pfw"])
    # A copy beside the originals must not count twice.
    for inputs in ([traces], [tmp_path / "merged.pfw"], [traces, tmp_path / "merged.pfw"]):
        assert rows("summary", *inputs, "--path", data)["bytes_read"] == truth["bytes_read"]
        assert sql("select sum(bytes_read) from file_io where layer = 'mpiio'", *inputs) == [
            (truth["mpiio_bytes_read"],)
        ]
        assert [(row["sender"], row["receiver"], row["bytes"]) for row in rows("comm", *inputs)] == [
            (0, 1, 16384),
            (1, 0, 16384),
        ]
        assert sql("select sum(bytes) from events where name = 'MPI_Bcast'", *inputs) == [(truth["bcast_bytes"],)]


def test_a_job_ends_when_only_one_rank_is_traced(mpi, messages, data, traces):
    run([*mpi.launch(2), messages, ":", "-n", 1, BINARY, "record", "-o", traces, "--", messages], cwd=data)
    assert {event["rank"] for event in with_ranks(Trace(traces))} == {2}


def test_an_unknown_mpi_is_passed_through_with_a_notice(data, traces):
    (data / "mpi.c").write_text("int MPI_Init(void *a, void *b) { return 0; } int MPI_Send(void) { return 42; }")
    (data / "user.c").write_text(
        "int MPI_Init(void *, void *), MPI_Send(void); int use(void) { return MPI_Init(0, 0) + MPI_Send(); }"
    )
    run(["cc", "-shared", "-fPIC", "-o", "libother.so", "mpi.c"], cwd=data)
    run(["cc", "-shared", "-fPIC", "-o", "user.so", "user.c", data / "libother.so"], cwd=data)
    result = record(traces, [sys.executable, "-c", "import ctypes; print(ctypes.CDLL('./user.so').use())"], cwd=data)
    assert result.stdout == "42\n" and "its calls are not traced" in result.stderr


def test_the_standard_abi_is_not_taken_for_mpichs(mpi, build, data, traces):
    if mpi.is_open_mpi:
        pytest.skip("only MPICH builds it")
    require("libmpi_abi", (mpi.bin / "mpicc_abi").exists())
    program = build("messages.c", "-w", "-DMPI_ABI", *mpi.flags("mpi_abi"))
    result = record(traces, [*mpi.launch(3), program], cwd=data)
    assert result.stderr.count("its calls are not traced") == 1
    assert Trace(traces).totals(data / "shared")["bytes_written"] == 12000
