/* Graphs, and reading their operations. */
TF_Graph* TF_NewGraph(void);
void TF_DeleteGraph(TF_Graph*);
TF_Operation* TF_GraphOperationByName(TF_Graph*, const char* name);
TF_Operation* TF_GraphNextOperation(TF_Graph*, size_t* position);
void TF_GraphToGraphDef(TF_Graph*, TF_Buffer*, TF_Status*);
void TF_GraphGetOpDef(TF_Graph*, const char* op_type, TF_Buffer*, TF_Status*);
void TF_GraphVersions(TF_Graph*, TF_Buffer*, TF_Status*);
int TF_GraphGetTensorNumDims(TF_Graph*, TF_Output, TF_Status*);
void TF_GraphGetTensorShape(TF_Graph*, TF_Output, int64_t* dims, int rank, TF_Status*);
void TF_GraphSetTensorShape(TF_Graph*, TF_Output, const int64_t* dims, int rank, TF_Status*);
unsigned char TF_TryEvaluateConstant(TF_Graph*, TF_Output, TF_Tensor** result, TF_Status*);

const char* TF_OperationName(TF_Operation*);
const char* TF_OperationOpType(TF_Operation*);
const char* TF_OperationDevice(TF_Operation*);
int TF_OperationNumOutputs(TF_Operation*);
TF_DataType TF_OperationOutputType(TF_Output);
int TF_OperationOutputListLength(TF_Operation*, const char* argument, TF_Status*);
int TF_OperationNumInputs(TF_Operation*);
void TF_OperationAllInputs(TF_Operation*, TF_Output* inputs, int capacity);
int TF_OperationOutputNumConsumers(TF_Output);
int TF_OperationOutputConsumers(TF_Output, TF_Input* consumers, int capacity);
int TF_OperationNumControlInputs(TF_Operation*);
int TF_OperationGetControlInputs(TF_Operation*, TF_Operation** found, int capacity);
int TF_OperationNumControlOutputs(TF_Operation*);
int TF_OperationGetControlOutputs(TF_Operation*, TF_Operation** found, int capacity);
void TF_OperationGetAttrValueProto(TF_Operation*, const char* name, TF_Buffer*, TF_Status*);
void TF_OperationGetAttrTensor(TF_Operation*, const char* name, TF_Tensor** value, TF_Status*);
void TF_OperationGetAttrTensorList(TF_Operation*, const char* name, TF_Tensor** values,
                                   int capacity, TF_Status*);
void TF_OperationToNodeDef(TF_Operation*, TF_Buffer*, TF_Status*);
