// Takes two steps of SGD, at a rate of 1, on a module's one bf16 parameter, and
// checks each element.
//
// usage: dtopt-test-large MODULE MOMENTUM

#include "dtopt/Support/Elements.h"
#include "rank.h"

using dtopt::BFloat16;

/// Its period does not divide 2^31, and all sums of it are exact.
static float gradientAt(int64_t index) {
  return static_cast<float>(index % 7 + 1);
}

int main(int argc, char **argv) {
  require(argc == 3 ? nullptr : "two arguments are needed");
  startMpi(MPI_THREAD_FUNNELED);
  Rank rank(argv[1]);
  dtopt_job *job = nullptr;
  require(dtopt_job_create(rank.module, rank.device, rank.mpi, -1, &job));
  const dtopt_param &param = *dtopt_job_param(job, 0);
  int64_t count = param.tensor.elements, wrong = 0;

  // The mean of the ranks' weights is their count.
  auto weight = static_cast<float>(2 * rank.mpi->rank + 1);
  for (int step = 0; step < 2; ++step) {
    for (int64_t index = 0; index < count; ++index)
      static_cast<BFloat16 *>(param.gradient)[index] =
          BFloat16(weight * gradientAt(index));
    require(dtopt_job_call(job, "main", nullptr, nullptr));
  }
  float factor =
      -static_cast<float>(rank.mpi->world_size) * (2 + std::stof(argv[2]));
  for (int64_t index = 0; index < count; ++index)
    if (static_cast<float>(static_cast<BFloat16 *>(param.data)[index]) !=
        factor * gradientAt(index))
      ++wrong;
  std::printf("%ld of %ld elements are wrong\n", wrong, count);
  dtopt_job_destroy(job);
  rank.destroy();
  endMpi();
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
