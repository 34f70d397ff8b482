#include "Machine/Transfer.h"

#include "Machine/Device.h"

namespace dtopt::standin {

static std::string describeElements(const Transfer &transfer) {
  std::string result = text("count=", transfer.count, " type=", transfer.type);
  if (transfer.reduction != Reduction::None)
    result += text(" op=", transfer.reduction);
  if (transfer.hasRoot())
    result += text(" root=", transfer.peer);
  return result;
}

std::string Transfer::bind(const void *communicatorHandle,
                           const void *streamHandle) {
  communicator = communicatorOf(communicatorHandle);
  stream = &Stream::of(streamHandle);
  return text(
      describeElements(*this), isCollective() ? "" : text(" peer=", peer),
      isInPlace() ? " in-place" : "", " stream=", numberOf(streamHandle));
}

void Transfer::check() const {
  if (peer < 0 || peer >= communicator->size)
    fail("no rank ", peer, " among ", communicator->size);
  if (count >> 48)
    fail("out of bounds: a count of ", count);
  Access read = reads(input, inputBytes());
  Access written = writes(output, outputBytes());
  for (const Access &access : {read, written}) {
    checkAccess(access, stream->device);
    if (access.size)
      checkAlignment(access.begin, sizeOf(type));
  }
  if (read.overlaps(written) && !isInPlace())
    fail("overlap of the send and receive buffers");
}

bool Transfer::isInPlace() const {
  size_t ownPart = communicator->rank * partBytes();
  switch (kind) {
  case Kind::AllReduce:
  case Kind::Reduce:
  case Kind::Broadcast:
    return input == output;
  case Kind::AllGather:
    return input == output + ownPart;
  case Kind::ReduceScatter:
    return output == input + ownPart;
  default:
    return false;
  }
}

size_t Transfer::inputBytes() const {
  if (kind == Kind::Receive ||
      (kind == Kind::Broadcast && peer != communicator->rank))
    return 0;
  bool hasAllParts = kind == Kind::ReduceScatter || kind == Kind::AllToAll;
  return partBytes() * (hasAllParts ? communicator->size : 1);
}

size_t Transfer::outputBytes() const {
  if (kind == Kind::Send ||
      (kind == Kind::Reduce && peer != communicator->rank))
    return 0;
  bool hasAllParts = kind == Kind::AllGather || kind == Kind::AllToAll;
  return partBytes() * (hasAllParts ? communicator->size : 1);
}

Accesses Transfer::accesses() const {
  Access read = reads(input, inputBytes());
  // What is already where it belongs is not written.
  if (isInPlace() && read.size && reduction == Reduction::None)
    return {read, writes(output, input - output),
            writes(read.end(), output + outputBytes() - read.end())};
  return {read, writes(output, outputBytes())};
}

std::string Transfer::signature() const {
  constexpr const char *names[] = {"all-reduce", "reduce",         "broadcast",
                                   "all-gather", "reduce-scatter", "all-to-all",
                                   "message",    "message"};
  return text(names[static_cast<int>(kind)], ' ', describeElements(*this));
}

} // namespace dtopt::standin
