// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Turns the manifest's entry records into the C API's signatures.

#include "Entries.h"

namespace dtopt::runtime {

dtopt_tensor_type tensorTypeOf(const Manifest &manifest, int64_t type,
                               dtopt_span shape) {
  int64_t elements = 1;
  for (int64_t extent : manifest.read<int64_t>(shape))
    elements *= extent;
  return {static_cast<dtopt_dtype>(type), static_cast<size_t>(shape.count),
          manifest.integers(shape), elements};
}

Entries::Entries(const Manifest &manifest, Rank rank) : manifest(manifest) {
  for (const auto &record :
       manifest.read<dtopt_entry_record>(manifest.header.entries)) {
    Entry &entry = byProgram[manifest.text(record.program)];
    if (!manifest.includes(record.ranks, rank))
      continue;
    entry.record = record;
    for (dtopt_span list : {record.arguments, record.results})
      for (const auto &value : manifest.read<dtopt_value_record>(list))
        entry.values.push_back(&values.emplace_back(dtopt_value{
            tensorTypeOf(manifest, value.type, value.shape),
            value.uniform.count == DTOPT_NONE ? nullptr
                                              : manifest.text(value.uniform),
            static_cast<int>(value.is_on_device)}));
    entry.signature = {static_cast<size_t>(record.arguments.count),
                       static_cast<size_t>(record.results.count),
                       entry.values.data(),
                       entry.values.data() + record.arguments.count};
  }
}

const Entries::Entry &Entries::find(const char *program) const {
  if (!program)
    fail("the program's name is null");
  auto found = byProgram.find(program);
  if (found == byProgram.end())
    fail("the module has no program \"", program, "\"");
  const Entry &entry = found->second;
  if (entry.record && entry.record->function == DTOPT_NONE)
    fail("program \"", program,
         "\" cannot be called: ", manifest.text(entry.record->obstacle));
  return entry;
}

} // namespace dtopt::runtime
