/* Functions. */
TF_Function* TF_FunctionImportFunctionDef(const void* proto, size_t size, TF_Status*);
void TF_FunctionToFunctionDef(TF_Function*, TF_Buffer*, TF_Status*);
const char* TF_FunctionName(TF_Function*);
void TF_DeleteFunction(TF_Function*);
void TF_GraphCopyFunction(TF_Graph*, const TF_Function*, const TF_Function* gradient, TF_Status*);
int TF_GraphNumFunctions(TF_Graph*);
int TF_GraphGetFunctions(TF_Graph*, TF_Function** found, int capacity, TF_Status*);
TF_Function* TF_GraphToFunctionWithControlOutputs(
    const TF_Graph* body, const char* name, unsigned char append_hash, int operation_count,
    const TF_Operation* const* operations, int input_count, const TF_Output* inputs,
    int output_count, const TF_Output* outputs, const char* const* output_names,
    int control_count, const TF_Operation* const* controls, const char* const* control_names,
    const void* options, const char* description, TF_Status*);

/* What is known of the values behind a resource or a list, which has to follow it into a body. */
TF_Buffer* TF_GetHandleShapeAndType(TF_Graph*, TF_Output);
void TF_SetHandleShapeAndType(TF_Graph*, TF_Output, const void* proto, size_t size, TF_Status*);
