/* The op and kernel registries, and libraries that add to them. */
TF_Buffer* TF_GetAllOpList(void);
TF_Buffer* TF_GetRegisteredKernelsForOp(const char* op_type, TF_Status*);

TF_Library* TF_LoadLibrary(const char* path, TF_Status*);
TF_Buffer TF_GetOpList(TF_Library*);
void TF_DeleteLibraryHandle(TF_Library*);

TF_ApiDefMap* TF_NewApiDefMap(TF_Buffer* op_list, TF_Status*);
void TF_DeleteApiDefMap(TF_ApiDefMap*);
void TF_ApiDefMapPut(TF_ApiDefMap*, const char* text, size_t size, TF_Status*);
TF_Buffer* TF_ApiDefMapGet(TF_ApiDefMap*, const char* name, size_t size, TF_Status*);
