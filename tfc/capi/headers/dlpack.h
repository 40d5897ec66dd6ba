/* DLPack's structures, by which array libraries lend each other memory. */
typedef struct {
    void* data;
    int32_t device_type;
    int32_t device_id;
    int32_t ndim;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    int64_t* shape;
    int64_t* strides;
    uint64_t byte_offset;
} DLTensor;
typedef struct { DLTensor tensor; void* manager; void* deleter; } DLManagedTensor;
typedef struct {
    uint32_t major;
    uint32_t minor;
    void* manager;
    void* deleter;
    uint64_t flags;
    DLTensor tensor;
} DLManagedTensorVersioned;
