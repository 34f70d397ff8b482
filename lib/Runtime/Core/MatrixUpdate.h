#ifndef DTOPT_LIB_RUNTIME_CORE_MATRIXUPDATE_H
#define DTOPT_LIB_RUNTIME_CORE_MATRIXUPDATE_H

#include "Groups.h"
#include "dtopt/Support/MatrixLayout.h"

namespace dtopt::runtime {

/// A matrix rule's update of any one layer of a parameter.
class MatrixUpdate {
public:
  MatrixUpdate(const Backend &backend, const Manifest &manifest,
               const Groups &groups, const dtopt_bucket_record &bucket,
               const dtopt_param_record &param);

  int64_t scratchBytes() const { return scratchLayout.size; }
  void run(dtopt_kernel_arguments arguments, void *scratch) const;

private:
  struct Block {
    MatrixShape shape;
    std::vector<dtopt_tile> tiles;
  };

  const Backend &backend;
  dtopt_kernel_record kernels;
  dtopt_iteration_record iteration;
  dtopt_dtype computeType;
  std::vector<double> coefficients;
  /// Null if the matrix is not sliced.
  const Instance *slices = nullptr;
  MatrixScratch scratchLayout;
  std::vector<Block> blocks;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_MATRIXUPDATE_H
