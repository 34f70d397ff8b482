// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Turns the runtime's transfers and bucket exchanges into calls of Python.

#include "Communicator.h"

#include "Faults.h"
#include "Transfers.h"
#include "dtopt-c/Cuda.h"
#include "dtopt/Support/Elements.h"

#include <nanobind/stl/vector.h>

#include <algorithm>

namespace dtopt::python {
namespace {

struct Transfer {
  const char *kind, *reduction;
  nb::object group;
  int64_t peer;
  Buffer input, output;
  bool keepsInput;
  uintptr_t stream;
};

} // namespace

template <typename Body>
dtopt_error Communicator::serve(void *self, const Body &body) {
  auto &own = *static_cast<Communicator *>(self);
  ++own.channel.blockers;
  dtopt_error error = callBack([&] { body(own); }, Passing::AsCause);
  --own.channel.blockers;
  own.hasFailed |= error != nullptr;
  return error;
}

Communicator::Communicator(nb::object given, nb::object givenChannel,
                           const Device &device)
    : host(std::move(given)), channelObject(std::move(givenChannel)),
      channel(nb::cast<ControlChannel &>(channelObject)), device(device) {
  table = {.struct_size = sizeof(dtopt_communicator),
           .self = this,
           .rank = nb::cast<int64_t>(host.attr("rank")),
           .world_size = nb::cast<int64_t>(host.attr("world_size")),
           .allows_shared_memory = 1,
           .watch = channel.getWatch(),
           .follows_queues =
               nb::bool_(nb::getattr(host, "follows_streams", nb::none())) ? 1
                                                                           : 0};
  table.create_group = [](void *self, const int64_t *ranks, size_t count, int,
                          void **group) {
    return serve(self, [&](Communicator &own) {
      *group = own.createGroup({ranks, count});
    });
  };
  table.destroy_group = [](void *, void *group) {
    callBack([&] { delete static_cast<Group *>(group); });
  };
  table.start = [](void *self, const dtopt_transfer *transfers, size_t count,
                   void **request) {
    return serve(self, [&](Communicator &own) {
      *request = own.start({transfers, count}, /*keepsInputs=*/true);
    });
  };
  table.reduce_to_owners = [](void *self, const dtopt_exchange *exchange,
                              void **request) {
    return serve(self, [&](Communicator &own) {
      *request = own.reduceToOwners(*exchange);
    });
  };
  table.publish_from_owners = [](void *self, const dtopt_exchange *exchange,
                                 void **request) {
    return serve(self, [&](Communicator &own) {
      *request =
          own.startExchange(*exchange, DTOPT_BROADCAST, DTOPT_ALL_GATHER);
    });
  };
  table.wait = [](void *self, void *request) {
    return serve(self, [&](Communicator &own) { own.wait(request); });
  };
  // Nothing says when the framework is done with a transfer that has failed.
  table.holds_buffers = [](void *self) {
    const auto &own = *static_cast<Communicator *>(self);
    return own.table.world_size > 1 && (own.hasFailed || own.openRequests > 0)
               ? 1
               : 0;
  };
}

Communicator::Group *
Communicator::createGroup(std::span<const int64_t> ranks) const {
  nb::tuple members(nb::cast(std::vector(ranks.begin(), ranks.end())));
  return new Group{host.attr("create_group")(members),
                   std::ranges::find(ranks, table.rank) - ranks.begin(),
                   std::ssize(ranks)};
}

nb::object Communicator::describe(const dtopt_transfer &transfer,
                                  bool keepsInput) const {
  const Group &group = *static_cast<Group *>(transfer.group);
  auto bufferAt = [&](const void *data, dtopt_transfer_kind wholeFor) {
    bool isWhole =
        transfer.kind == wholeFor || transfer.kind == DTOPT_ALL_TO_ALL;
    size_t count = transfer.count * (isWhole ? group.size : 1);
    return Buffer{
        const_cast<void *>(data), transfer.type, {count}, device.place};
  };
  void *stream =
      device.place.isHost() ? nullptr : dtopt_cuda_stream(&device.table);
  return nb::cast(Transfer{
      runtime::kindOf(transfer), runtime::reductionOf(transfer), group.handle,
      transfer.peer, bufferAt(transfer.input, DTOPT_REDUCE_SCATTER),
      bufferAt(transfer.output, DTOPT_ALL_GATHER), keepsInput,
      reinterpret_cast<uintptr_t>(stream)});
}

void *Communicator::start(std::span<const dtopt_transfer> transfers,
                          bool keepsInputs) const {
  if (transfers.empty())
    return nullptr;
  nb::list batch;
  for (const dtopt_transfer &transfer : transfers)
    batch.append(describe(transfer, keepsInputs));
  ++openRequests;
  return host.attr("start")(batch).release().ptr();
}

void Communicator::wait(void *request) const {
  if (!request)
    return;
  host.attr("wait")(nb::steal(static_cast<PyObject *>(request)));
  --openRequests;
}

void *Communicator::startExchange(const dtopt_exchange &exchange,
                                  dtopt_transfer_kind each,
                                  dtopt_transfer_kind even) const {
  const Group &group = *static_cast<Group *>(exchange.group);

  std::vector<dtopt_transfer> transfers;
  for (const dtopt_segment &segment : runtime::segmentsOf(exchange)) {
    void *data = elementAt(exchange.buffer, exchange.type, segment.offset);
    transfers.push_back({each, exchange.group, exchange.type, DTOPT_SUM,
                         segment.owner, segment.count, data, data});
  }
  // NCCL scatters and gathers in place. Gloo would copy the whole bucket.
  if (device.place.isHost() || !runtime::hasEqualShards(exchange, group.size))
    return start(transfers);
  dtopt_transfer whole = transfers[group.position];
  whole.kind = even;
  if (even == DTOPT_ALL_GATHER)
    whole.output = exchange.buffer;
  else
    whole.input = exchange.buffer;
  return start({&whole, 1});
}

void *Communicator::reduceToOwners(const dtopt_exchange &exchange) const {
  const Group &group = *static_cast<Group *>(exchange.group);
  void *request = group.size == 1 ? nullptr
                                  : startExchange(exchange, DTOPT_REDUCE,
                                                  DTOPT_REDUCE_SCATTER);
  if (!exchange.co_owners)
    return request;
  wait(request);
  std::vector<dtopt_transfer> transfers;
  for (const dtopt_segment &segment : runtime::segmentsOf(exchange))
    if (segment.owner == group.position) {
      void *data = elementAt(exchange.buffer, exchange.type, segment.offset);
      transfers.push_back({DTOPT_ALL_REDUCE, exchange.co_owners, exchange.type,
                           DTOPT_SUM, 0, segment.count, data, data});
    }
  return start(transfers);
}

void bindCommunicator(nb::module_ &module) {
  nb::class_<Transfer>(module, "Transfer")
      .def_ro("kind", &Transfer::kind)
      .def_ro("reduction", &Transfer::reduction)
      .def_ro("group", &Transfer::group)
      .def_ro("peer", &Transfer::peer)
      .def_ro("keeps_input", &Transfer::keepsInput)
      .def_ro("stream", &Transfer::stream)
      // A reference would keep the group alive. Gloo's threads may be the last
      // to hold a tensor, and abort if that makes them destroy their own group.
      .def_ro("input", &Transfer::input, nb::rv_policy::copy)
      .def_ro("output", &Transfer::output, nb::rv_policy::copy);
}

} // namespace dtopt::python
