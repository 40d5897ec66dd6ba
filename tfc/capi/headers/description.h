/* Adding one operation. */
TF_OperationDescription* TF_NewOperation(TF_Graph*, const char* op_type, const char* name);
void TF_SetDevice(TF_OperationDescription*, const char* device);
void TF_AddInput(TF_OperationDescription*, TF_Output);
void TF_AddInputList(TF_OperationDescription*, const TF_Output* inputs, int count);
void TF_AddControlInput(TF_OperationDescription*, TF_Operation*);
void TF_ColocateWith(TF_OperationDescription*, TF_Operation*);
void TF_SetAttrValueProto(TF_OperationDescription*, const char* name, const void* proto,
                          size_t size, TF_Status*);
void TF_SetAttrTensor(TF_OperationDescription*, const char* name, TF_Tensor*, TF_Status*);
void TF_SetAttrTensorList(TF_OperationDescription*, const char* name, TF_Tensor* const* values,
                          int count, TF_Status*);
TF_Operation* TF_FinishOperation(TF_OperationDescription*, TF_Status*);
