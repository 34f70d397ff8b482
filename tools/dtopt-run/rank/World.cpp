#include "World.h"

#include "llvm/Support/raw_ostream.h"

#include <cstring>
#include <mpi.h>
#include <unordered_map>

namespace dtopt {

World::World(int &argc, char **&argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
}

World::~World() { MPI_Finalize(); }

void World::report(const llvm::Twine &message) const {
  llvm::errs() << ("dtopt-run: error: rank " + llvm::Twine(rank) + ": " +
                   message + "\n")
                      .str();
}

void World::together(llvm::function_ref<void()> work) const {
  std::string message;
  int firstToRefuse = size;
  try {
    work();
  } catch (const std::exception &refusal) {
    message = refusal.what();
    firstToRefuse = rank;
  }
  MPI_Allreduce(MPI_IN_PLACE, &firstToRefuse, 1, MPI_INT, MPI_MIN,
                MPI_COMM_WORLD);
  if (firstToRefuse == size)
    return;
  if (firstToRefuse == rank)
    report(message);
  MPI_Finalize();
  std::exit(EXIT_FAILURE);
}

void World::abort(const llvm::Twine &message) const {
  report(message);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  std::_Exit(EXIT_FAILURE);
}

double World::largest(double value) const {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return value;
}

std::vector<std::string> World::gather(llvm::StringRef text) const {
  std::vector<int> lengths(size), offsets(size + 1);
  auto length = static_cast<int>(text.size());
  MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT,
                MPI_COMM_WORLD);
  for (int other = 0; other < size; ++other)
    if (__builtin_add_overflow(offsets[other], lengths[other],
                               &offsets[other + 1]))
      abort("the ranks have more than 2 GiB to compare");
  std::string all(offsets.back(), '\0');
  MPI_Allgatherv(text.data(), length, MPI_CHAR, all.data(), lengths.data(),
                 offsets.data(), MPI_CHAR, MPI_COMM_WORLD);
  std::vector<std::string> texts(size);
  for (int other = 0; other < size; ++other)
    texts[other] = all.substr(offsets[other], lengths[other]);
  return texts;
}

std::optional<std::pair<size_t, int>>
World::findConflict(const std::vector<Claim> &claims) const {
  std::vector<std::string> all =
      gather({reinterpret_cast<const char *>(claims.data()),
              claims.size() * sizeof(Claim)});
  std::unordered_multimap<uint64_t, size_t> own;
  for (size_t index = 0; index < claims.size(); ++index)
    own.emplace(claims[index].key, index);
  for (int other = 0; other < size; ++other)
    for (size_t offset = 0; offset < all[other].size();
         offset += sizeof(Claim)) {
      Claim theirs{};
      std::memcpy(&theirs, &all[other][offset], sizeof(Claim));
      for (auto [match, end] = own.equal_range(theirs.key); match != end;
           ++match)
        if (claims[match->second].digest != theirs.digest)
          return std::pair(match->second, other);
    }
  return std::nullopt;
}

} // namespace dtopt
