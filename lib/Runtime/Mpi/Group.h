// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What all parts of the MPI back end share: a group, tags and error checks.

#ifndef DTOPT_LIB_RUNTIME_MPI_GROUP_H
#define DTOPT_LIB_RUNTIME_MPI_GROUP_H

#include "Error.h"
#include "dtopt-c/Mpi.h"

#include <string_view>

namespace dtopt::runtime::mpi {

/// The step's own messages never match a program's sends and receives.
constexpr int kProgramTag = 0, kStepTag = 1;

struct Group {
  MPI_Comm comm = MPI_COMM_NULL;
  int position = 0, size = 0;
  int64_t faultsBefore = 0;
};

inline void checkMpi(int status) {
  if (status == MPI_SUCCESS)
    return;
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(status, text, &length);
  fail("MPI: ", std::string_view(text, length));
}

/// The type that moves elements of this size bit for bit.
inline MPI_Datatype wordsOf(int64_t bytes) {
  return bytes == 1   ? MPI_UINT8_T
         : bytes == 2 ? MPI_UINT16_T
         : bytes == 4 ? MPI_UINT32_T
                      : MPI_UINT64_T;
}

} // namespace dtopt::runtime::mpi

#endif // DTOPT_LIB_RUNTIME_MPI_GROUP_H
