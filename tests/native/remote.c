// Runs the kernels' jobs for remote.py, with each buffer where a step outside it is caught: next to
// a guard page, or in a block of its own under the address sanitizer.
#include "kernels.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    int64_t kernel, threads, size, buffers, guards_start;
} Request;

typedef struct {
    int64_t member, start, size; // The pointer's place in the job, and its place in the buffer.
    int64_t is_sent;
} Described;

typedef struct {
    Described about;
    char *data, *block;
    size_t block_size;
} Buffer;

static void receive(void *to, size_t size) {
    if (fread(to, 1, size, stdin) != size)
        exit(0);
}

#ifdef __SANITIZE_ADDRESS__
static void allocate(Buffer *buffer, __attribute__((unused)) int64_t guards_start) {
    buffer->data = buffer->block = malloc(buffer->about.size);
}

static void release(Buffer *buffer) {
    free(buffer->block);
}
#else
static void allocate(Buffer *buffer, int64_t guards_start) {
    size_t page = sysconf(_SC_PAGESIZE), size = buffer->about.size;
    size_t inner = (size + page - 1) / page * page;
    buffer->block_size = inner + 2 * page;
    buffer->block = mmap(NULL, buffer->block_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer->block == MAP_FAILED ||
        (inner && mprotect(buffer->block + page, inner, PROT_READ | PROT_WRITE)))
        abort();
    buffer->data = buffer->block + page + (guards_start ? 0 : inner - size);
}

static void release(Buffer *buffer) {
    munmap(buffer->block, buffer->block_size);
}
#endif

int main(void) {
    for (;;) {
        static int64_t job[512];
        Request request;
        Buffer buffers[64];
        receive(&request, sizeof request);
        receive(job, request.size);
        for (Buffer *b = buffers; b < buffers + request.buffers; b++) {
            receive(&b->about, sizeof b->about);
            allocate(b, request.guards_start);
            memset(b->data, 0xff, b->about.size); // NaN, should a result depend on it.
            if (b->about.is_sent)
                receive(b->data, b->about.size);
            char *pointer = b->data + b->about.start;
            memcpy((char *)job + b->about.member, &pointer, sizeof pointer);
        }
        switch (request.kernel) {
        case 0: tfc_resize((void *)job, (int)request.threads); break;
        case 1: tfc_pick((void *)job, (int)request.threads); break;
        case 2: tfc_vote((void *)job, (int)request.threads); break;
        case 3: tfc_lrn((void *)job, (int)request.threads); break;
        case 4: tfc_recur((void *)job, (int)request.threads); break;
        }
        for (Buffer *b = buffers; b < buffers + request.buffers; b++) {
            if (b->about.is_sent)
                fwrite(b->data, 1, b->about.size, stdout);
            release(b);
        }
        fflush(stdout);
    }
}
