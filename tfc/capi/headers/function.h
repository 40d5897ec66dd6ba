/* Functions. */
TF_Function* TF_FunctionImportFunctionDef(const void* proto, size_t size, TF_Status*);
void TF_FunctionToFunctionDef(TF_Function*, TF_Buffer*, TF_Status*);
const char* TF_FunctionName(TF_Function*);
void TF_DeleteFunction(TF_Function*);
void TF_GraphCopyFunction(TF_Graph*, const TF_Function*, const TF_Function* gradient, TF_Status*);
int TF_GraphNumFunctions(TF_Graph*);
int TF_GraphGetFunctions(TF_Graph*, TF_Function** found, int capacity, TF_Status*);
