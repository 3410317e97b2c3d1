/* Marks its work through the header. With an argument, it starts the tracer itself. Also valid C++. */
#include <stdio.h>

#include "dft_tracer.h"

static void write_file(void) {
    FILE *file = fopen("f", "a");
    fwrite("12345", 1, 5, file);
    fclose(file);
}

int main(int argc, char **argv) {
    dft_end(dft_begin("app", "before"));
    if (argc > 1 && !dft_init(argv[1], NULL, 3)) return 1;
    dft_metadata("model", "small \"one\"");
    for (int number = 0; number < 2; number++) {
#ifdef __cplusplus
        dft::Epoch epoch(number);
        dft::Step step(7);
        dft::Region region("app", std::string("wo") + "rk");
        region.arg("rows", 10u).arg("rate", 0.5).arg("table", std::string("a\nb"));
        write_file();
#else
        dft_region epoch = dft_begin_epoch(), step = dft_begin_step(), region = dft_begin("app", "work");
        dft_arg args[] = {dft_int("rows", 10), dft_double("rate", 0.5), dft_string("table", "a\nb")};
        write_file();
        dft_end_with(region, args, 3);
        dft_end_step(step, 7);
        dft_end_epoch(epoch, number);
#endif
    }
    dft_finalize();
    return 0;
}
