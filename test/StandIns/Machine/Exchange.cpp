#include "Machine/Exchange.h"

#include <algorithm>
#include <utility>

namespace dtopt::standin {

Exchange::Exchange(Transfer issued, std::string signature)
    : transfer(std::move(issued)), signature(std::move(signature)),
      parts(transfer.communicator->size) {
  Communicator &communicator = *transfer.communicator;
  if (transfer.isCollective()) {
    topic = text("collective", communicator.collectives++);
    awaited = communicator.otherRanks();
  } else if (transfer.kind == Kind::Send) {
    topic = text("message", communicator.sendsTo[transfer.peer]++);
  } else {
    topic = text("message", communicator.receivesFrom[transfer.peer]++);
    awaited = {transfer.peer};
  }
}

Access Exchange::neededFrom(int sender) const {
  if (!transfer.outputBytes() ||
      (transfer.kind == Kind::Broadcast && sender != transfer.peer))
    return reads(0, 0);
  bool scatters =
      transfer.kind == Kind::ReduceScatter || transfer.kind == Kind::AllToAll;
  size_t size = transfer.partBytes();
  return reads(scatters ? transfer.communicator->rank * size : 0, size);
}

void Exchange::post() {
  const Communicator &communicator = *transfer.communicator;
  size_t size = transfer.inputBytes();
  std::span<const std::byte> input(bytesAt(transfer.input, size), size);
  if (transfer.kind == Kind::Send)
    communicator.mailbox.post(topic, {transfer.peer}, signature, input);
  if (transfer.isCollective()) {
    communicator.mailbox.post(topic, awaited, signature, input);
    Access needed = neededFrom(communicator.rank);
    auto own = input.subspan(needed.begin, needed.size);
    parts[communicator.rank].assign(own.begin(), own.end());
  }
}

bool Exchange::receiveFrom(int sender) {
  const Communicator &communicator = *transfer.communicator;
  std::optional<Message> message = communicator.mailbox.take(topic, sender);
  if (!message)
    return false;
  if (message->header != signature)
    fail("mismatch: rank ", communicator.rank, " has `", signature,
         "` and rank ", sender, " has `", message->header, "`");
  Access needed = neededFrom(sender);
  parts[sender] = message->read(needed.begin, needed.size);
  return true;
}

void Exchange::deliver() {
  std::byte *output = bytesAt(transfer.output, transfer.outputBytes());
  if (transfer.reduction != Reduction::None)
    std::ranges::copy(
        reduce(std::move(parts), transfer.type, transfer.reduction), output);
  else
    for (const Bytes &part : parts)
      output = std::ranges::copy(part, output).out;
}

bool Exchange::advance() {
  if (transfer.communicator->isAborted)
    return true;
  if (!std::exchange(isPosted, true))
    post();
  if (transfer.kind == Kind::Send)
    return transfer.communicator->mailbox.wasTaken(topic, transfer.peer);
  std::erase_if(awaited, [&](int sender) { return receiveFrom(sender); });
  if (!awaited.empty())
    return false;
  deliver();
  return true;
}

} // namespace dtopt::standin
