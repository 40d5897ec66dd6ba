/* Handles and value types. Enums are declared as int, which is their size on every platform. */
typedef int TF_Code;
typedef int TF_DataType;

typedef struct TF_ApiDefMap TF_ApiDefMap;
typedef struct TF_CheckpointReader TF_CheckpointReader;
typedef struct TF_DeviceList TF_DeviceList;
typedef struct TF_Function TF_Function;
typedef struct TF_Graph TF_Graph;
typedef struct TF_ImportGraphDefOptions TF_ImportGraphDefOptions;
typedef struct TF_ImportGraphDefResults TF_ImportGraphDefResults;
typedef struct TF_Library TF_Library;
typedef struct TF_Operation TF_Operation;
typedef struct TF_OperationDescription TF_OperationDescription;
typedef struct TF_Server TF_Server;
typedef struct TF_Session TF_Session;
typedef struct TF_SessionOptions TF_SessionOptions;
typedef struct TF_Status TF_Status;
typedef struct TF_Tensor TF_Tensor;

typedef struct { void* data; size_t length; void (*data_deallocator)(void*, size_t); } TF_Buffer;
typedef struct { TF_Operation* oper; int index; } TF_Input;
typedef struct { TF_Operation* oper; int index; } TF_Output;
typedef struct { uint64_t opaque[3]; } TF_TString;
typedef void (*TF_Deallocator)(void*, size_t, void*);
