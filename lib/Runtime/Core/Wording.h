// How messages name what ranks communicate.

#ifndef DTOPT_LIB_RUNTIME_CORE_WORDING_H
#define DTOPT_LIB_RUNTIME_CORE_WORDING_H

#include "dtopt-c/Backend.h"

#include <string>

namespace dtopt::runtime {

/// All that its partners must have alike. A send and its receive read the same.
std::string spell(const dtopt_transfer &transfer);
std::string spell(const dtopt_exchange &exchange, bool isSum);
/// A number in full, and anything larger by its checksum.
std::string spellElements(dtopt_dtype type, const void *elements,
                          int64_t count);
std::string spellChecksum(uint32_t checksum);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_WORDING_H
