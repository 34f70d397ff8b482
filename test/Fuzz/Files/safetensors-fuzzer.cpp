// Reads a file as dtopt-run reads its --inputs.

#include "Sample.h"
#include "TensorFile.h"

using namespace dtopt;
using fuzz::expect;

/// Into each type, so that every conversion is tried.
static void readTensor(const TensorFile &file, const std::string &key,
                       const fuzz::Sample::Tensor &written) {
  const safetensors::Tensor &stored = file.getHeader().tensors.at(key);
  expect(stored.type == written.type &&
             llvm::equal(stored.shape, written.shape),
         "a tensor's form is misread");
  double elements = llvm::is_contained(stored.shape, 0) ? 0 : 1;
  for (int64_t size : stored.shape)
    elements *= elements == 0 ? 0 : static_cast<double>(size);
  // No module has a tensor of this shape, so it must be refused.
  bool isHuge = elements > static_cast<double>(written.bytes.size());
  dtopt_tensor_type form{.dimensions = isHuge ? 0 : stored.shape.size(),
                         .shape = stored.shape.data(),
                         .elements =
                             isHuge ? 1 : static_cast<int64_t>(elements)};
  for (int type = DTOPT_F16; type <= DTOPT_F8E8M0FNU; ++type) {
    form.type = static_cast<dtopt_dtype>(type);
    std::vector<char> memory(form.elements * sizeOf(form.type));
    TensorView into{form, memory.data()};
    try {
      file.readTensor(key, into, Merge::Replace);
      expect(!isHuge, "a tensor has more elements than bytes");
      expect(form.type != stored.elementType() || into.bytes() == written.bytes,
             "a tensor's data is misread");
      file.readTensor(key, into, Merge::Add);
    } catch (const std::runtime_error &fault) {
      fuzz::expectClear(fault.what());
    }
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  std::string bytes(data, data + size);
  std::optional<TensorFile> file;
  try {
    file.emplace(fuzz::store(bytes));
  } catch (const std::runtime_error &fault) {
    fuzz::expectClear(fault.what());
    fuzz::count("refused");
    return 0;
  }
  const safetensors::Header &header = file->getHeader();
  fuzz::Sample sample = fuzz::Sample::parse(bytes).value_or(
      fuzz::Sample{.metadata = {{"", "this is not a safetensors file"}}});
  expect(header.metadata == sample.metadata &&
             llvm::equal(file->keys(), llvm::make_first_range(sample.tensors)),
         "the header is misread");
  size_t dataBytes = 0;
  for (const auto &[key, tensor] : sample.tensors) {
    readTensor(*file, key, tensor);
    dataBytes += tensor.bytes.size();
  }
  std::string text = header.encode();
  safetensors::Reader copy(fuzz::store(text + bytes.substr(size - dataBytes)));
  expect(copy.getHeader().encode() == text, "a header changes when rewritten");
  fuzz::count("read");
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room,
                               unsigned seed) {
  return fuzz::mutate(data, size, room, seed, /*seals=*/false);
}
