/* A task of a cluster. */
TF_Server* TF_NewServer(const void* proto, size_t size, TF_Status*);
void TF_ServerStart(TF_Server*, TF_Status*);
void TF_ServerJoin(TF_Server*, TF_Status*);
const char* TF_ServerTarget(TF_Server*);
