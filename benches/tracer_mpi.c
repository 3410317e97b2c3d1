/* Sends messages to itself, and prints the CPU time of an MPI call in nanoseconds. Usage: tracer_mpi CALLS */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int main(int argc, char **argv) {
    int rounds = atoi(argv[1]) / 4, sent = 0, received;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    clock_t start = clock();
    for (int i = 0; i < rounds; i++) {
        MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &request);
        MPI_Send(&sent, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Allreduce(&sent, &received, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    printf("%f\n", 1e9 * (clock() - start) / CLOCKS_PER_SEC / rounds / 4);
    return MPI_Finalize();
}
