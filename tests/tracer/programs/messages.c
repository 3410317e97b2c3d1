/* Uses each kind of MPI call on three ranks. Every message has its own tag, and as many ints as that tag. */
#include <mpi.h>
#include <stdlib.h>

static int out[1000], in[4][1000];

static void point_to_point(MPI_Comm comm) {
    int rank, index, flag, done, indices[4];
    MPI_Request requests[4];
    MPI_Message message;
    MPI_Comm_rank(comm, &rank);
    int after = (rank + 1) % 3, before = (rank + 2) % 3;
#define SEND(tag) MPI_Send(out, tag, MPI_INT, after, tag, comm)
#define POST(slot, tag) MPI_Irecv(in[slot], 1000, MPI_INT, MPI_ANY_SOURCE, tag, comm, &requests[slot])

    MPI_Isend(out, 1, MPI_INT, after, 1, comm, &requests[0]);
    MPI_Recv(in[0], 1000, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, MPI_STATUS_IGNORE);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Sendrecv(out, 2, MPI_INT, after, 2, in[0], 1000, MPI_INT, before, 2, comm, MPI_STATUS_IGNORE);
    MPI_Sendrecv_replace(in[0], 3, MPI_INT, after, 3, before, 3, comm, MPI_STATUS_IGNORE);

    POST(0, 4), POST(2, 5), MPI_Issend(out, 4, MPI_INT, after, 4, comm, &requests[1]), SEND(5);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    POST(0, 6), POST(1, 7), SEND(7), SEND(6);
    for (int i = 0; i < 2; i++) MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    POST(0, 8), POST(1, 9), SEND(8), SEND(9);
    for (int left = 2; left; left -= done) MPI_Testsome(2, requests, &done, indices, MPI_STATUSES_IGNORE);
    POST(0, 10), SEND(10);
    for (flag = 0; !flag;) MPI_Test(&requests[0], &flag, MPI_STATUS_IGNORE);
    POST(1, 11), SEND(11);
    for (flag = 0; !flag;) MPI_Testany(2, requests, &index, &flag, MPI_STATUS_IGNORE);

    MPI_Recv_init(in[0], 1000, MPI_INT, before, 12, comm, &requests[0]);
    MPI_Send_init(out, 12, MPI_INT, after, 12, comm, &requests[1]);
    for (int i = 0; i < 2; i++) MPI_Startall(2, requests), MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);

    SEND(13), MPI_Mprobe(MPI_ANY_SOURCE, 13, comm, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in[0], 1000, MPI_INT, &message, MPI_STATUS_IGNORE);

    /* None of these is a message. */
    POST(0, 99), MPI_Cancel(&requests[0]), MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Send(out, 5, MPI_INT, MPI_PROC_NULL, 0, comm);
    MPI_Recv(in[0], 5, MPI_INT, MPI_PROC_NULL, 0, comm, MPI_STATUS_IGNORE);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (MPI_Send(out, 1, MPI_INT, 77, 0, comm) == MPI_SUCCESS) abort();
}

static void collectives(int rank) {
    int counts[] = {1, 2, 3}, starts[] = {0, 10, 20}, own[] = {rank + 1, rank + 1, rank + 1};
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Datatype only_at_root = rank == 1 ? MPI_INT : MPI_DATATYPE_NULL;
    MPI_Request request;
    MPI_Bcast(out, 10, MPI_INT, 1, world);
    MPI_Reduce(out, in[0], 10, MPI_INT, MPI_SUM, 1, world);
    MPI_Iallreduce(MPI_IN_PLACE, in[0], 10, MPI_INT, MPI_SUM, world, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Gather(rank == 1 ? MPI_IN_PLACE : out, rank == 1 ? -1 : 10, MPI_INT, in[0], 10, only_at_root, 1, world);
    MPI_Scatterv(out, rank == 1 ? counts : NULL, starts, only_at_root, in[0], rank + 1, MPI_INT, 1, world);
    MPI_Allgatherv(out, rank + 1, MPI_INT, in[0], counts, starts, MPI_INT, world);
    MPI_Alltoallv(out, counts, starts, MPI_INT, in[0], own, starts, MPI_INT, world);
    MPI_Reduce_scatter_block(out, in[0], 10, MPI_INT, MPI_SUM, world);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Comm reversed;
    MPI_File file;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    /* The second communicator is likely to get the handle of the first. */
    MPI_Comm_dup(MPI_COMM_WORLD, &reversed), MPI_Barrier(reversed), MPI_Comm_free(&reversed);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    point_to_point(reversed);
    collectives(rank);
    MPI_File_open(MPI_COMM_WORLD, "shared", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, rank * 4000, out, 1000, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file), MPI_Barrier(MPI_COMM_WORLD);
    MPI_File_read_at(file, 11000, in[0], 1000, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    return MPI_Finalize();
}
