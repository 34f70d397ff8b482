#include "Mail.h"

#include <climits>
#include <set>

namespace dtopt::runtime::mpi {

Mail::Mail() {
  int level = MPI_THREAD_SINGLE;
  checkMpi(MPI_Query_thread(&level));
  table = {.struct_size = sizeof(dtopt_mail),
           .self = this,
           .allows_any_thread = level == MPI_THREAD_MULTIPLE ? 1 : 0};
  table.send = [](void *self, int64_t rank, const void *bytes, size_t size) {
    return guarded([&] {
      static_cast<Mail *>(self)->send(static_cast<int>(rank),
                                      {static_cast<const char *>(bytes), size});
    });
  };
  table.receive = [](void *self, const void **bytes, size_t *size) {
    return guarded([&] {
      std::string_view letter = static_cast<Mail *>(self)->receive();
      *bytes = letter.data();
      *size = letter.size();
    });
  };
}

/// A letter to a rank that has died may end in an error, which stops no other.
bool Mail::hasEnded(Letter &letter) {
  int isDone = 0;
  return MPI_Test(&letter.request, &isDone, MPI_STATUS_IGNORE) != MPI_SUCCESS ||
         isDone != 0;
}

bool Mail::isIdle() {
  outgoing.remove_if(hasEnded);
  return outgoing.empty() && incoming.empty();
}

void Mail::send(int rank, std::string bytes) {
  if (comm == MPI_COMM_NULL || bytes.size() > INT_MAX)
    fail("the letter cannot be sent");
  Letter &letter = outgoing.emplace_back(Letter{std::move(bytes)});
  MPI_Isend(letter.bytes.data(), static_cast<int>(letter.bytes.size()),
            MPI_BYTE, rank, 0, comm, &letter.request);
}

std::string_view Mail::receive() {
  if (comm == MPI_COMM_NULL)
    return {};
  while (!outgoing.empty() && hasEnded(outgoing.front()))
    outgoing.pop_front();
  int hasArrived = 0, size = 0;
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Status status;
  // Open MPI looks for new messages only after a probe that finds none.
  for (int tries = 0; tries < 2 && hasArrived == 0; ++tries)
    checkMpi(
        MPI_Improbe(MPI_ANY_SOURCE, 0, comm, &hasArrived, &message, &status));
  if (hasArrived != 0) {
    checkMpi(MPI_Get_count(&status, MPI_BYTE, &size));
    Letter &letter = incoming.emplace_back(status.MPI_SOURCE, Letter()).second;
    letter.bytes.resize(size);
    checkMpi(MPI_Imrecv(letter.bytes.data(), size, MPI_BYTE, &message,
                        &letter.request));
  }
  std::set<int> heldUp;
  for (auto next = incoming.begin(); next != incoming.end(); ++next) {
    auto &[sender, letter] = *next;
    if (!heldUp.insert(sender).second || !hasEnded(letter))
      continue;
    received = std::move(letter.bytes);
    incoming.erase(next);
    return received;
  }
  return {};
}

} // namespace dtopt::runtime::mpi
