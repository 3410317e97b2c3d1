/* Marks regions, epochs and steps in a trace, from C and C++.
 *
 *     dft_region region = dft_begin("app", "load");
 *     ...
 *     dft_arg args[] = {dft_int("rows", rows), dft_string("table", name)};
 *     dft_end_with(region, args, 2);
 *
 * There is nothing to link (before glibc 2.34, add -ldl). The marks are recorded under `dft-analyze record`, or after
 * dft_init() when DFTRACER_ENABLE=1. Otherwise they do nothing. All of it may be used from any thread.
 */
#ifndef DFT_TRACER_H
#define DFT_TRACER_H

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *start;
    size_t len;
} dft_text;

/* Made by dft_int, dft_double and dft_string. It borrows its strings. */
typedef struct {
    dft_text key;
    int kind;
    int64_t integer;
    double real;
    dft_text text;
} dft_arg;

/* A region that has begun. It borrows its strings. */
typedef struct {
    dft_text cat, name;
    uint64_t start;
} dft_region;

/* Functions whose names end in an underscore are not part of the API. */

#ifdef __cplusplus
extern "C" {
#endif
/* One for the whole program. It is odd while the library is known to be absent; dft_init() advances it. */
__attribute__((weak)) unsigned dft_tracer_loads_;
#ifdef __cplusplus
}
#endif

typedef void (*dft_function_)(void);

static inline dft_function_ dft_find_(void **cached, const char *name) {
    void *address = __atomic_load_n(cached, __ATOMIC_RELAXED);
    unsigned loads = __atomic_load_n(&dft_tracer_loads_, __ATOMIC_ACQUIRE);
    dft_function_ function;
    if (!address && loads % 2 == 0) {
        address = dlsym(NULL, name); /* NULL is RTLD_DEFAULT, which has no name without _GNU_SOURCE. */
        __atomic_store_n(cached, address, __ATOMIC_RELAXED);
        if (!address)
            __atomic_compare_exchange_n(&dft_tracer_loads_, &loads, loads + 1, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    }
    memcpy(&function, &address, sizeof function);
    return function;
}

static inline dft_text dft_text_(const char *text) {
    dft_text result = {text, text ? strlen(text) : 0};
    return result;
}

static inline dft_arg dft_arg_(const char *key, int kind, int64_t integer, double real, const char *text) {
    dft_arg arg = {dft_text_(key), kind, integer, real, dft_text_(text)};
    return arg;
}

static inline dft_arg dft_int(const char *key, int64_t value) { return dft_arg_(key, 0, value, 0, NULL); }
static inline dft_arg dft_double(const char *key, double value) { return dft_arg_(key, 1, 0, value, NULL); }
static inline dft_arg dft_string(const char *key, const char *value) { return dft_arg_(key, 2, 0, 0, value); }

/* Traces this process and its descendants from now on, if DFTRACER_ENABLE is 1, and returns whether it is traced.
 * NULL leaves a setting to DFTRACER_LOG_FILE or DFTRACER_DATA_DIR, and -1 leaves the rank to the launcher.
 * The library is the preloaded one, the one that DFTRACER_LIBRARY names, or libdft_tracer.so on the search path. */
static inline int dft_init(const char *log_file, const char *data_dirs, int rank) {
    const char *enable = getenv("DFTRACER_ENABLE"), *path = getenv("DFTRACER_LIBRARY");
    void *cached = NULL;
    dft_function_ init = dft_find_(&cached, "dft_tracer_init");
    int is_enabled = enable && strcmp(enable, "1") == 0;
    if (!init && is_enabled && dlopen(path ? path : "libdft_tracer.so", RTLD_NOW | RTLD_GLOBAL)) {
        __atomic_store_n(&dft_tracer_loads_, (dft_tracer_loads_ + 2) & ~1u, __ATOMIC_RELEASE);
        init = dft_find_(&cached, "dft_tracer_init");
    }
    return init ? ((int (*)(const char *, const char *, int))init)(log_file, data_dirs, rank) : 0;
}

/* Ends a trace that dft_init() began. Nothing is lost without this call. */
static inline void dft_finalize(void) {
    static void *cached;
    dft_function_ finalize = dft_find_(&cached, "dft_tracer_finalize");
    if (finalize) finalize();
}

/* Records a fact about the whole process. */
static inline void dft_metadata(const char *key, const char *value) {
    static void *cached;
    dft_function_ metadata = dft_find_(&cached, "dft_tracer_metadata");
    if (metadata) ((void (*)(const char *, const char *))metadata)(key, value);
}

static inline dft_region dft_begin(const char *cat, const char *name) {
    static void *cached;
    dft_function_ now = dft_find_(&cached, "dft_tracer_now");
    dft_region region = {dft_text_(cat), dft_text_(name), now ? ((uint64_t (*)(void))now)() : 0};
    return region;
}

static inline void dft_end_with(dft_region region, const dft_arg *args, size_t count) {
    typedef void (*record_region)(dft_text, dft_text, uint64_t, const dft_arg *, size_t);
    static void *cached;
    dft_function_ record = region.start ? dft_find_(&cached, "dft_tracer_region") : NULL;
    if (record) ((record_region)record)(region.cat, region.name, region.start, args, count);
}

static inline void dft_end(dft_region region) { dft_end_with(region, NULL, 0); }

/* An epoch, or a step within one: begin it, and give its number at the end. */
static inline dft_region dft_begin_epoch(void) { return dft_begin("pipeline", "epoch"); }
static inline dft_region dft_begin_step(void) { return dft_begin("pipeline", "step"); }

static inline void dft_end_epoch(dft_region region, int64_t epoch) {
    dft_arg number = dft_int("epoch", epoch);
    dft_end_with(region, &number, 1);
}

static inline void dft_end_step(dft_region region, int64_t step) {
    dft_arg number = dft_int("step", step);
    dft_end_with(region, &number, 1);
}

#ifdef __cplusplus
#include <list>
#include <string>
#include <type_traits>
#include <vector>

namespace dft {

/* A region that ends with its scope, and keeps copies of its strings: dft::Region load("app", "load"); */
class Region {
public:
    Region(const std::string &cat, const std::string &name) : region_(dft_begin(keep(cat), keep(name))) {}
    Region(const Region &) = delete;
    Region &operator=(const Region &) = delete;
    ~Region() { dft_end_with(region_, args_.data(), args_.size()); }

    Region &arg(const std::string &key, const std::string &value) { return add(dft_string(keep(key), keep(value))); }

    template <typename Number, typename = typename std::enable_if<std::is_arithmetic<Number>::value>::type>
    Region &arg(const std::string &key, Number value) {
        return add(std::is_integral<Number>::value ? dft_int(keep(key), static_cast<int64_t>(value))
                                                   : dft_double(keep(key), static_cast<double>(value)));
    }

private:
    const char *keep(const std::string &text) { return strings_.insert(strings_.end(), text)->c_str(); }

    Region &add(dft_arg arg) {
        args_.push_back(arg);
        return *this;
    }

    std::list<std::string> strings_;
    std::vector<dft_arg> args_;
    dft_region region_;
};

struct Epoch : Region {
    explicit Epoch(int64_t number) : Region("pipeline", "epoch") { arg("epoch", number); }
};

struct Step : Region {
    explicit Step(int64_t number) : Region("pipeline", "step") { arg("step", number); }
};

} // namespace dft
#endif

#endif
