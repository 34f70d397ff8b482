// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Allocates a call's values, and copies them to and from the device.

#include "Call.h"

#include "World.h"
#include "llvm/ADT/STLExtras.h"

#include <span>

namespace dtopt {

Call::Call(const dtopt_device &device, const dtopt_job *job, std::string name)
    : program(std::move(name)), device(&device) {
  require(dtopt_job_signature(job, program.c_str(), &signature));
  for (const dtopt_value *value :
       std::span(signature->arguments, signature->argument_count))
    arguments.push_back(makeRoom(*value));
  for (const dtopt_value *value :
       std::span(signature->results, signature->result_count))
    results.push_back(makeRoom(*value));
}

TensorView Call::makeRoom(const dtopt_value &value) {
  TensorView view{value.tensor, nullptr};
  size_t words = view.bytes().size() / sizeof(int64_t) + 1;
  view.data = hostStorage.emplace_back(words).data();
  void *&passed = pointers.emplace_back(view.data);
  if (value.is_on_device != 0) {
    size_t bytes = words * sizeof(int64_t);
    require(device->allocate(device->self, bytes, &passed));
    deviceStorage.emplace_back(passed, [owner = device, bytes](void *memory) {
      owner->release(owner->self, memory, bytes);
    });
  }
  return view;
}

void Call::sendArguments() const {
  for (auto [value, passed] : llvm::zip(arguments, pointers))
    if (passed != value.data && value.type.elements > 0)
      require(device->copy_from_host(device->self, passed, value.data,
                                     value.bytes().size()));
}

dtopt_error Call::run(dtopt_job *job) const {
  return dtopt_job_call(job, program.c_str(), pointers.data(),
                        pointers.data() + arguments.size());
}

void Call::fetchResults() const {
  for (auto [value, passed] :
       llvm::zip(results, llvm::drop_begin(pointers, arguments.size())))
    if (passed != value.data && value.type.elements > 0)
      require(device->copy_to_host(device->self, value.data, passed,
                                   value.bytes().size()));
}

} // namespace dtopt
