/* Sessions and their devices. */
TF_SessionOptions* TF_NewSessionOptions(void);
void TF_SetTarget(TF_SessionOptions*, const char* target);
void TF_SetConfig(TF_SessionOptions*, const void* proto, size_t size, TF_Status*);
void TF_DeleteSessionOptions(TF_SessionOptions*);

TF_Session* TF_NewSession(TF_Graph*, const TF_SessionOptions*, TF_Status*);
TF_Session* TF_LoadSessionFromSavedModel(
    const TF_SessionOptions*, const TF_Buffer* run_options, const char* folder,
    const char* const* tags, int tag_count, TF_Graph*, TF_Buffer* meta_graph, TF_Status*);
void TF_CloseSession(TF_Session*, TF_Status*);
void TF_DeleteSession(TF_Session*, TF_Status*);
void TF_SessionRun(TF_Session*, const TF_Buffer* run_options,
                   const TF_Output* feeds, TF_Tensor** feed_values, int feed_count,
                   const TF_Output* fetches, TF_Tensor** fetch_values, int fetch_count,
                   TF_Operation** targets, int target_count, TF_Buffer* metadata, TF_Status*);

void TF_SessionPRunSetup(TF_Session*, const TF_Output* feeds, int feed_count,
                         const TF_Output* fetches, int fetch_count,
                         TF_Operation** targets, int target_count, const char** handle, TF_Status*);
void TF_SessionPRun(TF_Session*, const char* handle,
                    const TF_Output* feeds, TF_Tensor** feed_values, int feed_count,
                    const TF_Output* fetches, TF_Tensor** fetch_values, int fetch_count,
                    TF_Operation** targets, int target_count, TF_Status*);
void TF_DeletePRunHandle(const char* handle);

TF_DeviceList* TF_SessionListDevices(TF_Session*, TF_Status*);
void TF_DeleteDeviceList(TF_DeviceList*);
int TF_DeviceListCount(const TF_DeviceList*);
const char* TF_DeviceListName(const TF_DeviceList*, int index, TF_Status*);
const char* TF_DeviceListType(const TF_DeviceList*, int index, TF_Status*);
int64_t TF_DeviceListMemoryBytes(const TF_DeviceList*, int index, TF_Status*);
uint64_t TF_DeviceListIncarnation(const TF_DeviceList*, int index, TF_Status*);
