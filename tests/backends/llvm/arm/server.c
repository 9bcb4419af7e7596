/* Runs one program after another, so that an emulator starts only once.

   A request is int64s and bytes: the length of a library's path, the path, the number of buffers,
   and for each its size, its alignment, its role, and its contents if it is given or donated. The
   arena has neither direction. The reply is the results' bytes. */

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { GIVEN, RESULT, ARENA, DONATED };
enum { PAGE = 1 << 16 };

typedef void Task(void **, int64_t, int64_t, int64_t);
typedef void Parallel(Task *, void **, int64_t, int64_t, int64_t);
typedef void Run(void **, Parallel *);

struct Region {
    char *start;
    size_t length, size;
    int role;
};

/* Backwards and by turns, so that code which depends on how the ranges fall goes wrong. */
static void parallel(Task *task, void **buffers, int64_t count, int64_t grain, int64_t threads) {
    int64_t step = grain > 1 ? grain : 1;
    for (int64_t end = count, turn = 0; end > 0; end -= step, turn++)
        task(buffers, end > step ? end - step : 0, end, turn % threads);
}

static void receive(void *into, size_t size) {
    if (fread(into, 1, size, stdin) != size) exit(0);
}

static size_t number(void) {
    int64_t n;
    receive(&n, sizeof n);
    return n;
}

/* A buffer that ends at a page which cannot be touched, and holds NaNs unless it is given. */
static void *buffer(struct Region *region) {
    size_t size = number(), alignment = number();
    size_t padded = (size + alignment - 1) / alignment * alignment;
    size_t room = (padded / PAGE + 1) * PAGE;
    char *start = mmap(NULL, room + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + PAGE, room, PROT_READ | PROT_WRITE)) {
        perror("mmap");
        exit(1);
    }
    *region = (struct Region){start, room + 2 * PAGE, size, number()};
    char *data = start + PAGE + room - padded;
    if (region->role == GIVEN || region->role == DONATED)
        receive(data, size);
    else
        memset(data, 0xFF, size);
    return data;
}

int main(void) {
    for (;;) {
        size_t length = number();
        char path[length + 1];
        receive(path, length);
        path[length] = 0;
        void *library = dlopen(path, RTLD_NOW);
        if (!library) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
        size_t count = number();
        struct Region regions[count];
        void *buffers[count];
        for (size_t i = 0; i < count; i++) buffers[i] = buffer(&regions[i]);
        ((Run *)dlsym(library, "eggtile_run"))(buffers, parallel);
        for (size_t i = 0; i < count; i++) {
            if (regions[i].role == RESULT || regions[i].role == DONATED)
                fwrite(buffers[i], 1, regions[i].size, stdout);
            munmap(regions[i].start, regions[i].length);
        }
        dlclose(library);
        putchar('.');
        fflush(stdout);
    }
}
