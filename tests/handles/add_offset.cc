/* An op library that uses only the C API: TfcAddOffset adds an attribute to a float tensor. */
#include <vector>

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void* create(TF_OpKernelConstruction* construction) {
  float* offset = new float;
  TF_Status* status = TF_NewStatus();
  TF_OpKernelConstruction_GetAttrFloat(construction, "offset", offset, status);
  TF_DeleteStatus(status);
  return offset;
}

static void destroy(void* offset) { delete static_cast<float*>(offset); }

static void compute(void* offset, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x;
  TF_GetInput(context, 0, &x, status);
  int rank = TF_NumDims(x);
  std::vector<int64_t> dims(rank);
  for (int axis = 0; axis < rank; axis++) dims[axis] = TF_Dim(x, axis);
  TF_Tensor* y =
      TF_AllocateOutput(context, 0, TF_FLOAT, dims.data(), rank, TF_TensorByteSize(x), status);
  auto from = static_cast<const float*>(TF_TensorData(x));
  auto to = static_cast<float*>(TF_TensorData(y));
  float added = *static_cast<float*>(offset);
  for (int64_t i = 0; i < TF_TensorElementCount(x); i++) to[i] = from[i] + added;
  TF_DeleteTensor(x);
  TF_DeleteTensor(y);
  TF_DeleteStatus(status);
}

static void same_shape(TF_ShapeInferenceContext* context, TF_Status* status) {
  TF_ShapeHandle* shape = TF_NewShapeHandle();
  TF_ShapeInferenceContextGetInput(context, 0, shape, status);
  TF_ShapeInferenceContextSetOutput(context, 0, shape, status);
  TF_DeleteShapeHandle(shape);
}

__attribute__((constructor)) static void register_op() {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("TfcAddOffset");
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_OpDefinitionBuilderAddAttr(op, "offset: float = 1.0");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, same_shape);
  TF_RegisterOpDefinition(op, status);
  TF_KernelBuilder* kernel = TF_NewKernelBuilder("TfcAddOffset", "CPU", create, compute, destroy);
  TF_RegisterKernelBuilder("TfcAddOffset", kernel, status);
  TF_DeleteStatus(status);
}
