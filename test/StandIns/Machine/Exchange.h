// Carries out one transfer.

#ifndef DTOPT_TEST_STANDINS_MACHINE_EXCHANGE_H
#define DTOPT_TEST_STANDINS_MACHINE_EXCHANGE_H

#include "Machine/Transfer.h"

namespace dtopt::standin {

/// In a collective every rank hears from every other, even if no data passes
/// between them, so that each sees any mismatch and none finishes early.
class Exchange {
public:
  /// Takes the next place in the communicator's order. The partners must give
  /// the same `signature`.
  Exchange(Transfer issued, std::string signature);

  /// Does what it can without waiting, and says whether that was all.
  bool advance();

private:
  void post();
  /// The part of the input of `sender` that this rank needs.
  Access neededFrom(int sender) const;
  bool receiveFrom(int sender);
  void deliver();

  Transfer transfer;
  std::string signature, topic;
  bool isPosted = false;
  std::vector<int> awaited;
  /// By sender.
  std::vector<Bytes> parts;
};

} // namespace dtopt::standin

#endif // DTOPT_TEST_STANDINS_MACHINE_EXCHANGE_H
