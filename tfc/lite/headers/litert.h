/* What tfc calls of LiteRT 2.4. Every handle is an opaque pointer, and an int result is a status,
   which is 0 for success. */

typedef struct { int tag; struct { int kind; int64_t number; } value; } EnvironmentOption;
typedef struct { uint32_t rank; int32_t sizes[8]; uint32_t strides[8]; } Layout; /* 7 bits of rank */
typedef struct { int element; Layout layout; } TensorType;
typedef struct {
    const char *name;
    int kind;
    uint64_t start, microseconds;
    size_t memory[6];
    uint64_t node, subgraph;
    int source;
} Event;

int LiteRtCreateEnvironment(int count, const EnvironmentOption *options, void **environment);
int LiteRtCreateModelFromBuffer(void *environment, const void *start, size_t size, void **model);
void LiteRtDestroyModel(void *model);

int LiteRtCreateOptions(void **options);
void LiteRtDestroyOptions(void *options);
int LiteRtSetOptionsHardwareAccelerators(void *options, int mask);
int LiteRtCreateOpaqueOptions(const char *name, void *toml, void (*release)(void *), void **more);
int LiteRtAddOpaqueOptions(void *options, void *more);

int LiteRtCreateCompiledModel(void *environment, void *model, void *options, void **compiled);
void LiteRtDestroyCompiledModel(void *compiled);
int LiteRtCompiledModelResizeInputTensorNonStrict(
    void *compiled, size_t signature, size_t input, const int *sizes, size_t rank);
int LiteRtGetCompiledModelOutputTensorLayouts(
    void *compiled, size_t signature, size_t count, Layout *layouts, bool allocate);
int LiteRtRunCompiledModel(
    void *compiled, size_t signature, size_t fed, void **inputs, size_t fetched, void **outputs);
int LiteRtSetCompiledModelCancellationFunction(void *compiled, void *data, bool (*ask)(void *));
int LiteRtCompiledModelGetErrorMessages(void *compiled, char **allocated);
int LiteRtCompiledModelClearErrors(void *compiled);

int LiteRtCreateTensorBufferFromHostMemory(
    const TensorType *type, void *start, size_t size, void (*release)(void *), void **buffer);
void LiteRtDestroyTensorBuffer(void *buffer);

int LiteRtCompiledModelGetProfiler(void *compiled, void **profiler);
int LiteRtStartProfiler(void *profiler);
int LiteRtResetProfiler(void *profiler);
int LiteRtGetNumProfilerEvents(void *profiler, int *count);
int LiteRtGetProfilerEvents(void *profiler, int count, Event *events);

/* From the C library. */
extern void *stderr, *__stderrp;
void *fopen(const char *path, const char *mode);
char *strdup(const char *text);
void free(void *start);
int malloc_trim(size_t keep);
