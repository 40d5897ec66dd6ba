/* Running ops at once: contexts, tensor handles and ops. */
typedef struct TFE_CancellationManager TFE_CancellationManager;
typedef struct TFE_Context TFE_Context;
typedef struct TFE_ContextOptions TFE_ContextOptions;
typedef struct TFE_Op TFE_Op;
typedef struct TFE_TensorHandle TFE_TensorHandle;

TFE_ContextOptions* TFE_NewContextOptions(void);
void TFE_DeleteContextOptions(TFE_ContextOptions*);
void TFE_ContextOptionsSetConfig(TFE_ContextOptions*, const void* proto, size_t size, TF_Status*);
TFE_Context* TFE_NewContext(const TFE_ContextOptions*, TF_Status*);
void TFE_DeleteContext(TFE_Context*);
TF_DeviceList* TFE_ContextListDevices(TFE_Context*, TF_Status*);
unsigned char TFE_ContextHasFunction(TFE_Context*, const char* name);
void TFE_ContextAddFunctionDef(TFE_Context*, const char* proto, size_t size, TF_Status*);

TFE_TensorHandle* TFE_NewTensorHandle(const TF_Tensor*, TF_Status*);
void TFE_DeleteTensorHandle(TFE_TensorHandle*);
TF_DataType TFE_TensorHandleDataType(TFE_TensorHandle*);
int TFE_TensorHandleNumDims(TFE_TensorHandle*, TF_Status*);
int64_t TFE_TensorHandleDim(TFE_TensorHandle*, int axis, TF_Status*);
const char* TFE_TensorHandleBackingDeviceName(TFE_TensorHandle*, TF_Status*);
void* TFE_TensorHandleDevicePointer(TFE_TensorHandle*, TF_Status*);
TF_Tensor* TFE_TensorHandleResolve(TFE_TensorHandle*, TF_Status*);
TFE_TensorHandle* TFE_TensorHandleCopyToDevice(TFE_TensorHandle*, TFE_Context*, const char* device,
                                               TF_Status*);

TFE_Op* TFE_NewOp(TFE_Context*, const char* type, TF_Status*);
void TFE_DeleteOp(TFE_Op*);
void TFE_OpSetDevice(TFE_Op*, const char* device, TF_Status*);
void TFE_OpSetAttrValueProto(const TFE_Op*, const char* name, const void* proto, size_t size,
                             TF_Status*);
void TFE_OpAddInput(TFE_Op*, TFE_TensorHandle*, TF_Status*);
int TFE_OpGetFlatInputCount(const TFE_Op*, TF_Status*);
void TFE_Execute(TFE_Op*, TFE_TensorHandle** results, int* count, TF_Status*);

TFE_CancellationManager* TFE_NewCancellationManager(void);
void TFE_CancellationManagerStartCancel(TFE_CancellationManager*);
void TFE_DeleteCancellationManager(TFE_CancellationManager*);
void TFE_OpSetCancellationManager(TFE_Op*, TFE_CancellationManager*, TF_Status*);
