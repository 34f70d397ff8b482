#ifndef DTOPT_LIB_RUNTIME_CPU_NEWTONSCHULZ_H
#define DTOPT_LIB_RUNTIME_CPU_NEWTONSCHULZ_H

#include "dtopt-c/Backend.h"

namespace dtopt::runtime {

void orthogonalize(const dtopt_orthogonalization &work);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CPU_NEWTONSCHULZ_H
