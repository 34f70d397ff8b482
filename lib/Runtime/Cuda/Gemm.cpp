// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Restates a row-major GEMM for cuBLASLt, by strips if it is symmetric.

#include "Gemm.h"

#include "dtopt/Support/Elements.h"

#include <numeric>

namespace dtopt::runtime::cuda {

/// What NVIDIA recommends for Hopper.
constexpr uint64_t kWorkspaceBytes = uint64_t{32} << 20;

template <typename Setter, typename Value>
static void set(const Setter &setter, Handle of, int attribute, Value value) {
  setter(of, attribute, &value, sizeof(value));
}

void Gemm::prepare(const std::function<void *(size_t)> &allocate) {
  if (!handle)
    blas().cublasLtCreate(&handle);
  if (!workspace)
    workspace = allocate(kWorkspaceBytes);
}

void Gemm::destroy() {
  for (const auto &[problem, made] : known) {
    for (Handle layout : made.layouts)
      if (layout)
        blas().cublasLtMatrixLayoutDestroy(layout);
    if (made.matmul)
      blas().cublasLtMatmulDescDestroy(made.matmul);
    if (made.preference)
      blas().cublasLtMatmulPreferenceDestroy(made.preference);
  }
  if (handle)
    blas().cublasLtDestroy(handle);
  if (workspace)
    driver().cuMemFree_v2(addressOf(workspace));
}

const Gemm::Descriptors &Gemm::describe(const Problem &problem) {
  auto [entry, isNew] = known.try_emplace(problem);
  Descriptors &made = entry->second;
  if (made.hasKernel)
    return made;
  if (!isNew)
    fail("cuBLASLt has already refused this matrix product");
  constexpr int kTypes[] = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F};
  constexpr int kAlignments[] = {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                                 CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                                 CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                                 CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
  const Blas &api = blas();
  bool isWide = problem.type == DTOPT_F64;
  api.cublasLtMatmulDescCreate(&made.matmul,
                               isWide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                               isWide ? CUDA_R_64F : CUDA_R_32F);
  set(api.cublasLtMatmulDescSetAttribute, made.matmul,
      CUBLASLT_MATMUL_DESC_TRANSA, problem.operationA);
  set(api.cublasLtMatmulDescSetAttribute, made.matmul,
      CUBLASLT_MATMUL_DESC_TRANSB, problem.operationB);
  api.cublasLtMatmulPreferenceCreate(&made.preference);
  set(api.cublasLtMatmulPreferenceSetAttribute, made.preference,
      CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  // The others would round partial sums to the result's type.
  set(api.cublasLtMatmulPreferenceSetAttribute, made.preference,
      CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (size_t index = 0; const Layout &layout : problem.layouts) {
    Handle &described = made.layouts[index];
    api.cublasLtMatrixLayoutCreate(&described, kTypes[problem.type],
                                   layout.rows, layout.columns, layout.leading);
    set(api.cublasLtMatrixLayoutSetAttribute, described,
        CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, problem.batch);
    set(api.cublasLtMatrixLayoutSetAttribute, described,
        CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout.stride);
    set(api.cublasLtMatmulPreferenceSetAttribute, made.preference,
        kAlignments[index++], layout.alignment);
  }
  auto [a, b, c, d] = made.layouts;
  int found = 0;
  api.cublasLtMatmulAlgoGetHeuristic(handle, made.matmul, a, b, c, d,
                                     made.preference, 1, &made.chosen, &found);
  if (found == 0)
    fail("cuBLASLt has no kernel for a product of ", problem.layouts[3].columns,
         " by ", problem.layouts[3].rows, " ", nameOf(problem.type));
  made.hasKernel = true;
  return made;
}

void Gemm::runStrip(const dtopt_product &product, int64_t top, int64_t rows,
                    int64_t columns, Handle stream) {
  bool transposesLeft = product.transposes_left != 0,
       transposesRight = product.transposes_right != 0;
  int64_t inner = product.inner, pitch = product.columns;
  auto at = [&](const void *matrices, int64_t offset) {
    return elementAt(const_cast<void *>(matrices), product.type, offset);
  };
  // cuBLAS is column-major, so it is asked for the transposed product.
  const void *a = product.right;
  const void *b = at(product.left, transposesLeft ? top : top * inner);
  void *d = at(product.result, top * pitch);
  const void *c = product.addend ? at(product.addend, top * pitch) : d;
  auto layoutOf = [&](const void *first, int64_t height, int64_t width,
                      bool transposes, int64_t leading, int64_t stride) {
    constexpr Address kBestAlignment = 256;
    Address alignment = std::gcd(kBestAlignment, addressOf(first));
    if (product.batch > 1)
      alignment = std::gcd<Address>(alignment, stride * sizeOf(product.type));
    return Layout{transposes ? width : height, transposes ? height : width,
                  leading, stride, static_cast<uint32_t>(alignment)};
  };
  const Descriptors &made = describe(
      {product.type,
       static_cast<int32_t>(product.batch),
       transposesRight ? CUBLAS_OP_T : CUBLAS_OP_N,
       transposesLeft ? CUBLAS_OP_T : CUBLAS_OP_N,
       {layoutOf(a, columns, inner, transposesRight,
                 transposesRight ? inner : pitch, inner * pitch),
        layoutOf(b, inner, rows, transposesLeft,
                 transposesLeft ? product.rows : inner, inner * product.rows),
        layoutOf(c, columns, rows, false, pitch, product.rows * pitch),
        layoutOf(d, columns, rows, false, pitch, product.rows * pitch)}});

  const double wide[] = {product.alpha, product.beta};
  const float narrow[] = {static_cast<float>(product.alpha),
                          static_cast<float>(product.beta)};
  auto scalar = [&](int index) {
    return product.type == DTOPT_F64 ? static_cast<const void *>(&wide[index])
                                     : &narrow[index];
  };
  blas().cublasLtMatmul(handle, made.matmul, scalar(0), a, made.layouts[0], b,
                        made.layouts[1], scalar(1), c, made.layouts[2], d,
                        made.layouts[3], &made.chosen.algorithm, workspace,
                        kWorkspaceBytes, stream);
}

/// The module mirrors the strips of a symmetric result.
void Gemm::run(const dtopt_product &product, Handle stream) {
  if (product.precision != product.type)
    fail("on CUDA a product is stored in its own precision");
  if (product.batch == 0 || product.rows == 0 || product.columns == 0)
    return;
  int64_t side = product.rows, strip = product.strip_rows;
  if (strip == 0) {
    runStrip(product, 0, side, product.columns, stream);
    return;
  }
  for (int64_t top = 0; top < side; top += strip) {
    int64_t end = std::min(top + strip, side);
    runStrip(product, top, end - top, end, stream);
  }
}

} // namespace dtopt::runtime::cuda
