// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Replaces a device's allocator or bf16 GEMM with the framework's.

#include "Device.h"

#include "Faults.h"
#include "dtopt-c/Cpu.h"
#include "dtopt-c/Cuda.h"
#include "dtopt/Support/Alignment.h"
#include "dtopt/Support/Elements.h"

#include <array>
#include <functional>
#include <map>

namespace dtopt::python {

constexpr int kDlpackCuda = 2;
/// The other name of the stream that frameworks call 0.
constexpr uintptr_t kLegacyStream = 1;

/// The tables' `self` belongs to the back end, so what a host adds is found
/// through it. The interpreter's lock guards these, and they are never
/// destroyed, since Python is gone by then.
static auto &allocators() {
  static auto *all = new std::map<void *, std::pair<nb::handle, Place>>;
  return *all;
}
static auto &allocations() {
  static auto *all = new std::map<void *, nb::object>;
  return *all;
}

static dtopt_error allocateThroughHost(void *self, size_t bytes,
                                       void **memory) {
  return callBack([&] {
    auto [allocator, place] = allocators().at(self);
    auto count = static_cast<int64_t>(bytes);
    Buffer allocation = view(allocator(count), {DTOPT_I8, 1, &count, count},
                             place, "what `allocate` gives");
    if (reinterpret_cast<uintptr_t>(allocation.data) % kBufferAlignment != 0)
      throw nb::value_error("`allocate` must align memory to 256 bytes");
    *memory = allocation.data;
    allocations()[allocation.data] = allocation.owner;
  });
}

static void releaseToHost(void *, void *memory, size_t) {
  callBack([&] { allocations().erase(memory); });
}

dtopt_error Device::runGemm(void *self, const dtopt_product *product) {
  if (product->type != DTOPT_BF16)
    return dtopt_cpu_device()->multiply(nullptr, product);
  auto operand = [&](const void *data, int64_t rows, int64_t columns,
                     int isTransposed = 0) {
    if (isTransposed != 0)
      std::swap(rows, columns);
    std::array shape = {product->batch, rows, columns};
    return data ? nb::cast(Buffer{const_cast<void *>(data),
                                  DTOPT_BF16,
                                  {shape.begin(), shape.end()}})
                : nb::none();
  };
  return callBack([&] {
    using namespace nb::literals;
    int64_t rows = product->rows, columns = product->columns;
    static_cast<Device *>(self)->gemm(
        operand(product->left, rows, product->inner, product->transposes_left),
        operand(product->right, product->inner, columns,
                product->transposes_right),
        operand(product->addend, rows, columns),
        operand(product->result, rows, columns),
        "transposes"_a = nb::make_tuple(product->transposes_left != 0,
                                        product->transposes_right != 0),
        "alpha"_a = product->alpha, "beta"_a = product->beta,
        "is_symmetric"_a = product->has_symmetric_result != 0);
  });
}

Device::Device(const std::string &target, int ordinal, uintptr_t stream,
               nb::object givenAllocator, nb::object givenGemm)
    : table(*dtopt_cpu_device()), allocator(std::move(givenAllocator)),
      gemm(std::move(givenGemm)) {
  if (target == "cuda") {
    dtopt_device *made = nullptr;
    // Null would make a stream that nothing in Python could wait for.
    stream = stream != 0 ? stream : kLegacyStream;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give it so.
    run(dtopt_cuda_create, reinterpret_cast<void *>(stream), &made);
    gpu = {made, dtopt_cuda_destroy};
    table = *gpu;
    place = {kDlpackCuda, ordinal};
  } else if (target != "cpu") {
    throw nb::value_error("Python runs only the targets cpu and cuda");
  }
  if (!gemm.is_none()) {
    if (gpu)
      throw nb::value_error("only target=cpu takes `multiply`");
    // The CPU's own functions have no use for it.
    table.self = this;
    table.multiply = runGemm;
  }
  if (allocator.is_none())
    return;
  if (!gpu)
    throw nb::value_error("only target=cuda takes `allocate`");
  allocators()[table.self] = {allocator, place};
  table.allocate = allocateThroughHost;
  table.release = releaseToHost;
}

Buffer Device::allocate(const dtopt_tensor_type &tensor, bool isOnDevice,
                        nb::handle job) const {
  const dtopt_device &source = isOnDevice ? table : *dtopt_cpu_device();
  size_t bytes = std::max<int64_t>(tensor.elements * sizeOf(tensor.type), 1);
  void *memory = nullptr;
  run(source.allocate, source.self, bytes, &memory);
  // The job keeps the device alive.
  using Release = std::function<void()>;
  auto *release = new Release([&source, memory, bytes, kept = nb::borrow(job)] {
    source.release(source.self, memory, bytes);
  });
  return {memory, tensor.type, shapeOf(tensor), isOnDevice ? place : Place(),
          nb::capsule(release, [](void *self) noexcept {
            (*std::unique_ptr<Release>(static_cast<Release *>(self)))();
          })};
}

} // namespace dtopt::python
