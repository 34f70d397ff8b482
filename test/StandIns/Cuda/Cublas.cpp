// The stand-in for cuBLASLt.

#include "Cuda/Capture.h"
#include "Machine/Gemm.h"

#include <cstring>
#include <cublasLt.h>

using namespace dtopt::standin;
using namespace dtopt::standin::cuda;

namespace {

struct Blas {
  static constexpr const char *kName = "cuBLASLt handle";
};

/// By attribute. Each is set with the size of its default.
struct Attributes {
  template <typename T>
  void allow(int attribute, T initial) {
    values[attribute] = {initial, sizeof(T)};
  }
  void set(int attribute, const void *value, size_t size) {
    if (!values.contains(attribute) || values[attribute].second != size)
      fail("unsupported attribute ", attribute, " of ", size, " bytes");
    values[attribute].first = 0;
    std::memcpy(&values[attribute].first, value, size);
  }
  int64_t operator[](int attribute) const { return values.at(attribute).first; }

  std::map<int, std::pair<int64_t, size_t>> values;
};

struct Product : Attributes {
  static constexpr const char *kName = "product descriptor";
  cublasComputeType_t compute;
  cudaDataType scale;
};

struct Layout : Attributes {
  static constexpr const char *kName = "matrix layout";
  cudaDataType type;
  int64_t rows, columns, leading;
};

struct Preference : Attributes {
  static constexpr const char *kName = "preference";
};

template <typename Arguments, typename Body>
cublasStatus_t callBlas(std::string_view function, const Arguments &arguments,
                        const Body &body) {
  return call(function, arguments, CUBLAS_STATUS_INTERNAL_ERROR, [&] {
    requireContext();
    return body();
  });
}

template <typename T, typename Handle>
cublasStatus_t create(std::string_view function, Handle *handle, T object) {
  return callBlas(function, "", [&] {
    all<T>().add(handle, std::move(object));
    return CUBLAS_STATUS_SUCCESS;
  });
}

template <typename T>
cublasStatus_t destroy(std::string_view function, const void *handle) {
  return callBlas(function, "", [&] {
    all<T>().remove(handle);
    return CUBLAS_STATUS_SUCCESS;
  });
}

template <typename T>
cublasStatus_t set(std::string_view function, const void *handle, int attribute,
                   const void *value, size_t size) {
  return callBlas(function, "", [&] {
    all<T>()[handle].set(attribute, value, size);
    return CUBLAS_STATUS_SUCCESS;
  });
}

Type typeOf(cudaDataType type) {
  switch (type) {
  case CUDA_R_16F:
    return Type::F16;
  case CUDA_R_16BF:
    return Type::BF16;
  case CUDA_R_32F:
    return Type::F32;
  case CUDA_R_64F:
    return Type::F64;
  default:
    fail("unsupported matrix type ", type);
  }
}

/// The layout must be that of `rows` by `columns`, once `operation` is applied.
Gemm::Operand operandOf(const Gemm &gemm, const void *matrix,
                        const Layout &layout, int64_t rows, int64_t columns,
                        int64_t operation = CUBLAS_OP_N) {
  if (operation != CUBLAS_OP_N)
    std::swap(rows, columns);
  if (layout.rows != rows || layout.columns != columns ||
      layout[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] != gemm.batch)
    fail("mismatch of the layouts of a matrix product");
  return {addressOf(matrix), typeOf(layout.type), layout.leading,
          layout[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET],
          operation != CUBLAS_OP_N};
}

bool isSupported(const Gemm &gemm, const Product &product) {
  Type input = gemm.a.type, output = gemm.c.type;
  if (input != gemm.b.type || output != gemm.addend.value_or(gemm.c).type)
    return false;
  if (product.compute == CUBLAS_COMPUTE_64F)
    return product.scale == CUDA_R_64F && input == Type::F64 && output == input;
  return product.compute == CUBLAS_COMPUTE_32F && product.scale == CUDA_R_32F &&
         input != Type::F64 && (output == input || output == Type::F32);
}

/// A kernel's words hold the alignments that it needs, and then its workspace.
constexpr int kWorkspaceWord = 4;

void checkKernel(const Gemm &gemm, const cublasLtMatmulAlgo_t &kernel,
                 size_t workspaceBytes) {
  const uint64_t *alignment = kernel.data;
  for (const Gemm::Operand &operand :
       {gemm.a, gemm.b, gemm.addend.value_or(gemm.c), gemm.c}) {
    for (int64_t matrix = 0; matrix < gemm.batch; ++matrix)
      checkAlignment(operand.address +
                         matrix * operand.stride * sizeOf(operand.type),
                     *alignment);
    ++alignment;
  }
  if (workspaceBytes < kernel.data[kWorkspaceWord])
    fail("out of bounds: a smaller workspace than the kernel was chosen for");
}

} // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  return callBlas(__func__, "", [&] {
    if (refuseInCapture())
      return CUBLAS_STATUS_NOT_INITIALIZED;
    all<Blas>().add(handle, {});
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return callBlas(__func__, "", [&] {
    if (refuseInCapture())
      return CUBLAS_STATUS_INTERNAL_ERROR;
    all<Blas>().remove(handle);
    synchronizeDevice(currentDevice());
    return CUBLAS_STATUS_SUCCESS;
  });
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
  Call(__func__).begin("");
  switch (status) {
  case CUBLAS_STATUS_SUCCESS:
    return "success";
  case CUBLAS_STATUS_NOT_INITIALIZED:
    return "not initialized";
  case CUBLAS_STATUS_EXECUTION_FAILED:
    return "execution failed";
  default:
    return "internal error";
  }
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *handle,
                                        cublasComputeType_t compute,
                                        cudaDataType scale) {
  Product product{{}, compute, scale};
  product.allow<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N);
  product.allow<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_N);
  return create(__func__, handle, product);
}

cublasStatus_t
cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                               cublasLtMatmulDescAttributes_t attribute,
                               const void *value, size_t size) {
  return set<Product>(__func__, handle, attribute, value, size);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return destroy<Product>(__func__, handle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *handle,
                                          cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  Layout layout{{},
                type,
                static_cast<int64_t>(rows),
                static_cast<int64_t>(columns),
                leading};
  layout.allow<int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1);
  layout.allow<int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0);
  return create(__func__, handle, layout);
}

cublasStatus_t
cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                 cublasLtMatrixLayoutAttribute_t attribute,
                                 const void *value, size_t size) {
  return set<Layout>(__func__, handle, attribute, value, size);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return destroy<Layout>(__func__, handle);
}

cublasStatus_t
cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *handle) {
  Preference preference;
  preference.allow<int64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0);
  preference.allow<uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                             CUBLASLT_REDUCTION_SCHEME_MASK);
  for (int operand = 0; operand < kWorkspaceWord; ++operand)
    preference.allow<uint32_t>(
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + operand, 256);
  return create(__func__, handle, preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(
    cublasLtMatmulPreference_t handle,
    cublasLtMatmulPreferenceAttributes_t attribute, const void *value,
    size_t size) {
  return set<Preference>(__func__, handle, attribute, value, size);
}

cublasStatus_t
cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return destroy<Preference>(__func__, handle);
}

/// Its kernel needs all that the preference allows.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
    cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
    cublasLtMatmulPreference_t handle, int,
    cublasLtMatmulHeuristicResult_t results[], int *count) {
  return callBlas(__func__, "", [&] {
    const Preference &preference = all<Preference>()[handle];
    if ((preference[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] &
         ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0)
      fail("unsupported: partial sums in the type of the result");
    results[0] = {};
    for (int operand = 0; operand < kWorkspaceWord; ++operand)
      results[0].algo.data[operand] =
          preference[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + operand];
    results[0].algo.data[kWorkspaceWord] = results[0].workspaceSize =
        preference[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES];
    *count = 1;
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t
cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t described,
               const void *alpha, const void *a, cublasLtMatrixLayout_t ofA,
               const void *b, cublasLtMatrixLayout_t ofB, const void *beta,
               const void *c, cublasLtMatrixLayout_t ofC, void *d,
               cublasLtMatrixLayout_t ofD, const cublasLtMatmulAlgo_t *kernel,
               void *workspace, size_t workspaceBytes, cudaStream_t stream) {
  Gemm gemm{};
  auto describeCall = [&] {
    const Product &product = all<Product>()[described];
    const Layout &left = all<Layout>()[ofA], &result = all<Layout>()[ofD];
    int64_t onA = product[CUBLASLT_MATMUL_DESC_TRANSA];
    int64_t m = result.rows, n = result.columns;
    int64_t k = onA == CUBLAS_OP_N ? left.columns : left.rows;
    gemm = {m, n, k, result[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT]};
    gemm.a = operandOf(gemm, a, left, m, k, onA);
    gemm.b = operandOf(gemm, b, all<Layout>()[ofB], k, n,
                       product[CUBLASLT_MATMUL_DESC_TRANSB]);
    gemm.addend = operandOf(gemm, c, all<Layout>()[ofC], m, n);
    gemm.c = operandOf(gemm, d, result, m, n);
    return text("m=", m, " n=", n, " k=", k, " batch=", gemm.batch,
                " type=", gemm.a.type, ' ', describe(stream));
  };
  return callBlas(__func__, describeCall, [&] {
    all<Blas>()[handle];
    if (!isSupported(gemm, all<Product>()[described]))
      fail("unsupported types of a matrix product: ", gemm.a.type, " by ",
           gemm.b.type, " to ", gemm.c.type);
    if (kernel)
      checkKernel(gemm, *kernel, workspaceBytes);
    auto read = [&](const void *scalar) {
      return gemm.c.type == Type::F64 ? *static_cast<const double *>(scalar)
                                      : *static_cast<const float *>(scalar);
    };
    gemm.alpha = read(alpha);
    gemm.beta = read(beta);
    if (c == d)
      gemm.addend.reset();
    Work work = workOf(gemm);
    checkAlignment(addressOf(workspace), 256);
    work.accesses.push_back(writes(addressOf(workspace), workspaceBytes));
    if (hasConflict(work.accesses))
      fail("overlap of the cuBLASLt workspace with a matrix");
    return submit(Stream::of(stream), work) == CUDA_SUCCESS
               ? CUBLAS_STATUS_SUCCESS
               : CUBLAS_STATUS_EXECUTION_FAILED;
  });
}
