/* Importing a GraphDef. */
TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions(void);
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions*);
void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions*, const char* prefix);
void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions*, const char* device);
void TF_ImportGraphDefOptionsSetUniquifyNames(TF_ImportGraphDefOptions*, unsigned char);
void TF_ImportGraphDefOptionsSetUniquifyPrefix(TF_ImportGraphDefOptions*, unsigned char);
void TF_ImportGraphDefOptionsAddInputMapping(TF_ImportGraphDefOptions*, const char* name,
                                             int index, TF_Output replacement);
void TF_ImportGraphDefOptionsRemapControlDependency(TF_ImportGraphDefOptions*, const char* name,
                                                    TF_Operation* replacement);
void TF_ImportGraphDefOptionsAddControlDependency(TF_ImportGraphDefOptions*, TF_Operation*);
void TF_ImportGraphDefOptionsAddReturnOutput(TF_ImportGraphDefOptions*, const char* name, int index);
void TF_ImportGraphDefOptionsAddReturnOperation(TF_ImportGraphDefOptions*, const char* name);

TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResults(
    TF_Graph*, const TF_Buffer* graph_def, const TF_ImportGraphDefOptions*, TF_Status*);
void TF_ImportGraphDefResultsReturnOutputs(TF_ImportGraphDefResults*, int* count, TF_Output**);
void TF_ImportGraphDefResultsReturnOperations(TF_ImportGraphDefResults*, int* count,
                                              TF_Operation***);
void TF_ImportGraphDefResultsMissingUnusedInputMappings(TF_ImportGraphDefResults*, int* count,
                                                        const char*** names, int** indexes);
void TF_DeleteImportGraphDefResults(TF_ImportGraphDefResults*);
