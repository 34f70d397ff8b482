// The two passes over square matrices that cuBLAS lacks for 16-bit floats.

#ifndef DTOPT_LIB_RUNTIME_CUDA_SQUAREKERNELS_H
#define DTOPT_LIB_RUNTIME_CUDA_SQUAREKERNELS_H

#include <string>

namespace dtopt::runtime::cuda {

/// Each block of `mirror` moves a tile with this side.
constexpr int kMirrorTile = 32;

/// Two kernels for each float type, in the order of dtopt_dtype.
///
/// mirror(matrices, side, strip) copies what lies below the diagonal blocks of
/// side `strip` to above them. Its grid is tiles by tiles by matrices.
///
/// shift(matrices, side, value) adds a double to the diagonals. Its grid is
/// blocks of a diagonal by matrices.
constexpr const char *kSquareKernelNames[] = {
    "mirror_f16", "shift_f16", "mirror_bf16", "shift_bf16",
    "mirror_f32", "shift_f32", "mirror_f64",  "shift_f64"};

std::string writeSquareKernels();

} // namespace dtopt::runtime::cuda

#endif // DTOPT_LIB_RUNTIME_CUDA_SQUAREKERNELS_H
