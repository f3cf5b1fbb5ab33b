/* A minimal NVTX tool. NVTX loads it through NVTX_INJECTION64_PATH, and it appends a line for each call to
 * the file that NVTX_RECORDER_FILE names:
 *
 *     call nanoseconds process thread domain id category colour payload name
 *
 * Names are in hex. A domain's handle, and a registered string's, is its own name. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    uint16_t version, size;
    uint32_t category;
    int32_t color_type;
    uint32_t color;
    int32_t payload_type, reserved;
    union { int64_t integer; double real; } payload;
    int32_t message_type;
    const char *message;
} Attributes;

typedef struct {
    size_t size;
    int (*functions_of)(int module, void ****table, unsigned *count);
} Callbacks;

enum { CALLBACKS = 1, CORE = 1, CORE_WITH_DOMAINS = 5, INT64 = 2, DOUBLE = 3 };

static int file = -1;
static uint64_t last_id;

static void put_hex(FILE *line, const char *text) {
    fputs(" x", line);
    while (text && *text) fprintf(line, "%02x", (unsigned char)*text++);
}

static void record(const char *call, const char *domain, uint64_t id, const Attributes *event) {
    static const Attributes none;
    struct timespec now;
    char *text;
    size_t length;
    if (file < 0) return;
    event = event ? event : &none;
    clock_gettime(CLOCK_MONOTONIC, &now);
    FILE *line = open_memstream(&text, &length);
    fprintf(line, "%s %lld %d %ld", call, now.tv_sec * 1000000000LL + now.tv_nsec, getpid(), syscall(SYS_gettid));
    put_hex(line, domain);
    fprintf(line, " %llu %u %u ", (unsigned long long)id, event->category, event->color_type ? event->color : 0);
    if (event->payload_type == INT64) fprintf(line, "%lld", (long long)event->payload.integer);
    else if (event->payload_type == DOUBLE) fprintf(line, "%.17g", event->payload.real);
    else fputs("-", line);
    put_hex(line, event->message);
    fputc('\n', line);
    fclose(line);
    if (write(file, text, length) != (ssize_t)length) abort(); /* one write, so that threads cannot mix lines */
    free(text);
}

static void mark_in(const char *domain, const Attributes *event) { record("mark", domain, 0, event); }
static int push_in(const char *domain, const Attributes *event) { record("push", domain, 0, event); return 0; }
static int pop_in(const char *domain) { record("pop", domain, 0, NULL); return 0; }
static void end_in(const char *domain, uint64_t id) { record("end", domain, id, NULL); }
static uint64_t start_in(const char *domain, const Attributes *event) {
    uint64_t id = __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED);
    record("start", domain, id, event);
    return id;
}
static void name_category(const char *domain, uint32_t category, const char *name) {
    record("category", domain, 0, &(Attributes){.category = category, .message = name});
}
static const char *register_string(const char *domain, const char *text) { return strdup(text); }
static const char *create_domain(const char *name) { return strdup(name); }

static void mark(const char *name) { mark_in(NULL, &(Attributes){.message = name}); }
static int push(const char *name) { return push_in(NULL, &(Attributes){.message = name}); }
static int pop(void) { return pop_in(NULL); }
static uint64_t start(const char *name) { return start_in(NULL, &(Attributes){.message = name}); }
static void end(uint64_t id) { end_in(NULL, id); }

int InitializeInjectionNvtx2(const Callbacks *(*export_table)(uint32_t)) {
    /* Indexed by NVTX's callback ids. */
    void *core[16] = {[2] = mark, [5] = start, [7] = end, [9] = push, [11] = pop};
    void *with_domains[16] = {[1] = mark_in, [2] = start_in, [3] = end_in, [4] = push_in, [5] = pop_in,
                              [8] = name_category, [10] = register_string, [12] = create_domain};
    const char *path = getenv("NVTX_RECORDER_FILE");
    if (file < 0 && path) file = open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
    for (int pass = 0; pass < 2; pass++) {
        void ***table, **ours = pass ? with_domains : core;
        unsigned count;
        if (!export_table(CALLBACKS)->functions_of(pass ? CORE_WITH_DOMAINS : CORE, &table, &count)) return 0;
        for (unsigned id = 0; id < count && id < 16; id++)
            if (ours[id]) *table[id] = ours[id];
    }
    return 1;
}
