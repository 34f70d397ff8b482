#ifndef DTOPT_LIB_RUNTIME_APPENDED_H
#define DTOPT_LIB_RUNTIME_APPENDED_H

#include <cstddef>
#include <type_traits>

/// A field that a host's older table may end before, in which case it is zero.
#define DTOPT_APPENDED(table, field)                                           \
  (offsetof(std::remove_cvref_t<decltype(table)>, field) < (table).struct_size \
       ? (table).field                                                         \
       : decltype((table).field){})

#endif // DTOPT_LIB_RUNTIME_APPENDED_H
