/* Reading checkpoints. */
TF_CheckpointReader* TF_NewCheckpointReader(const char* prefix, TF_Status*);
void TF_DeleteCheckpointReader(TF_CheckpointReader*);
int TF_CheckpointReaderSize(TF_CheckpointReader*);
const char* TF_CheckpointReaderGetVariable(TF_CheckpointReader*, int index);
TF_DataType TF_CheckpointReaderGetVariableDataType(TF_CheckpointReader*, const char* name);
int TF_CheckpointReaderGetVariableNumDims(TF_CheckpointReader*, const char* name);
void TF_CheckpointReaderGetVariableShape(TF_CheckpointReader*, const char* name, int64_t* dims,
                                         int rank, TF_Status*);
TF_Tensor* TF_CheckpointReaderGetTensor(TF_CheckpointReader*, const char* name, TF_Status*);
