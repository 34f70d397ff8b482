#ifndef DTOPT_LIB_RUNTIME_MPI_MAIL_H
#define DTOPT_LIB_RUNTIME_MPI_MAIL_H

#include "Group.h"

#include <list>
#include <string>

namespace dtopt::runtime::mpi {

/// The watch's letters, in an MPI communicator of their own.
class Mail {
public:
  Mail();
  Mail(const Mail &) = delete;
  Mail &operator=(const Mail &) = delete;

  /// Whether all that was sent has left, so that this can be destroyed.
  bool isIdle();

  dtopt_mail table;
  /// There is no mail while it is null.
  MPI_Comm comm = MPI_COMM_NULL;

private:
  struct Letter {
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  static bool hasEnded(Letter &letter);
  void send(int rank, std::string bytes);
  std::string_view receive();

  /// A long letter arrives only while its sender works, which may have stalled.
  std::list<Letter> outgoing;
  std::list<std::pair<int, Letter>> incoming;
  std::string received;
};

} // namespace dtopt::runtime::mpi

#endif // DTOPT_LIB_RUNTIME_MPI_MAIL_H
