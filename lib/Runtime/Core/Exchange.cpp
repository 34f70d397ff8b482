#include "Exchange.h"

#include "dtopt/Support/Alignment.h"
#include "dtopt/Support/Elements.h"

#include <algorithm>

namespace dtopt::runtime {

static dtopt_dtype typeOf(int64_t word) {
  return static_cast<dtopt_dtype>(word);
}

Exchange::Exchange(Backend &backend, const Launcher &launcher,
                   const dtopt_bucket_record &record, const Groups &groups,
                   const Node *node, const std::vector<dtopt_segment> &segments,
                   void *params, void *gradients)
    : backend(backend), launcher(launcher), record(record), node(node),
      route(node ? node->column : groups.instance(record.shard_group)),
      coOwners(groups.coOwners(record)), params(params), gradients(gradients),
      pieceBytes(DTOPT_APPENDED(backend.communicator, piece_bytes)) {
  for (dtopt_segment segment : segments) {
    segment.owner = node ? node->inColumn[segment.owner] : segment.owner;
    if (segment.owner >= 0)
      carried.push_back(segment);
  }
}

Network::Request Exchange::start(Trip trip, dtopt_dtype wireType,
                                 std::span<const dtopt_segment> some) const {
  bool sums = trip == Trip::ToOwners;
  if (some.empty() || route.size * (sums ? coOwners.size : 1) == 1)
    return {};
  dtopt_exchange exchange{
      route.handle,
      sums ? coOwners.handle : nullptr,
      sums ? gradients : params,
      typeOf(sums ? record.gradient_type : record.param_type),
      wireType,
      some.data(),
      some.size()};
  return backend.network.start(trip, exchange);
}

dtopt_kernel_arguments Exchange::neighbours(bool sums) const {
  if (!node)
    return {};
  int64_t count = std::ssize(node->distances());
  return {.neighbours = node->distances().data(),
          .summed_neighbours = sums ? count : 0,
          .published_neighbours = count};
}

Network::Request Exchange::startSum(dtopt_dtype wireType) const {
  if (node) {
    std::vector<dtopt_part> parts;
    parts.reserve(carried.size());
    for (const dtopt_segment &segment : carried)
      parts.push_back({segment.count, segment.offset});
    dtopt_kernel_arguments arguments = neighbours(/*sums=*/true);
    arguments.gradient = gradients;
    node->meet();
    launcher.onHostParts(record.kernels.take_gradients, arguments, parts);
    node->meet();
  }
  return start(Trip::ToOwners, wireType, carried);
}

Network::Request Exchange::startPublish(dtopt_dtype wireType) const {
  Network::Request request = start(Trip::FromOwners, wireType, carried);
  if (!node)
    return request;
  backend.network.wait(request);
  node->meet();
  for (const dtopt_segment &segment : carried)
    for (int64_t distance : node->distances()) {
      void *own = elementAt(params, typeOf(record.param_type), segment.offset);
      backend.memory.copy(static_cast<char *>(own) + distance, own,
                          segment.count * sizeOf(typeOf(record.param_type)));
    }
  node->meet();
  return {};
}

void Exchange::zeroRun(int64_t offset, int64_t count) const {
  dtopt_dtype type = typeOf(record.gradient_type);
  backend.memory.zero(elementAt(gradients, type, offset), count * sizeOf(type));
}

void Exchange::zero(bool areSummed) const {
  // Neighbours have zeroed what they took.
  if (node && areSummed)
    for (const dtopt_segment &segment : carried)
      zeroRun(segment.offset, segment.count);
  else
    zeroRun(0, record.size);
}

bool Exchange::canFuseSum() const {
  return record.kernels.fused_update != DTOPT_NONE && coOwners.size == 1 &&
         (staysInNode() || (!node && pieceBytes > 0));
}

void Exchange::fuse(bool sums, const Update &update) const {
  if (!staysInNode()) {
    fuseInPieces(update);
    return;
  }
  if (node)
    node->meet();
  update({0, record.size}, neighbours(sums));
  if (node)
    node->meet();
}

/// Each piece stays in the cache from its arrival until it has been sent back.
void Exchange::fuseInPieces(const Update &update) const {
  int64_t shard = record.size / route.size;
  int64_t step = roundUp(
      std::max<int64_t>(pieceBytes / sizeOf(typeOf(record.gradient_type)), 1),
      kSlotAlignment);
  std::vector<dtopt_segment> pieces(route.size);
  for (int64_t first = 0; first < shard; first += step) {
    for (int64_t owner = 0; owner < route.size; ++owner)
      pieces[owner] = {owner * shard + first, std::min(step, shard - first),
                       owner};
    Network::Request request =
        start(Trip::ToOwners, typeOf(record.gradient_type), pieces);
    backend.network.wait(request);
    for (const dtopt_segment &piece : pieces)
      if (piece.owner != route.position)
        zeroRun(piece.offset, piece.count);
    update(pieces[route.position], {});
    request = start(Trip::FromOwners, typeOf(record.param_type), pieces);
    backend.network.wait(request);
  }
}

void Exchange::drop(std::span<const dtopt_part> parts,
                    dtopt_kernel_arguments neighbours) const {
  neighbours.gradient = gradients;
  launcher.onHostParts(record.kernels.take_gradients, neighbours, parts);
  for (const dtopt_part &part : parts)
    zeroRun(part.bucket_offset, part.count);
}

} // namespace dtopt::runtime
