/* The C API's own loop builder. */
typedef struct {
  int ninputs;
  TF_Graph* cond_graph;
  TF_Output* cond_inputs;
  TF_Output cond_output;
  TF_Graph* body_graph;
  TF_Output* body_inputs;
  TF_Output* body_outputs;
  const char* name;
} TF_WhileParams;

TF_WhileParams TF_NewWhile(TF_Graph*, TF_Output* inputs, int count, TF_Status*);
void TF_FinishWhile(const TF_WhileParams*, TF_Status*, TF_Output* outputs);
void TF_AbortWhile(const TF_WhileParams*);
