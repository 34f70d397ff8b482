// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A dtopt_mail over two queues, so the watchdog never needs Python's GIL.

#include "ControlChannel.h"

#include "Faults.h"

#include <nanobind/stl/string.h>

namespace nb = nanobind;

namespace dtopt::python {

static runtime::OwnedWatch createWatch(int64_t rank, int64_t worldSize,
                                       const dtopt_mail *mail) {
  dtopt_watch *watch = nullptr;
  run(dtopt_watch_create, rank, worldSize, mail, &watch);
  return {watch, dtopt_watch_destroy};
}

ControlChannel::ControlChannel(int64_t rank, int64_t worldSize, bool hasRelay)
    : watch(createWatch(rank, worldSize, hasRelay ? &mail : nullptr)) {}

dtopt_mail ControlChannel::describe() {
  dtopt_mail table{
      .struct_size = sizeof(dtopt_mail), .self = this, .allows_any_thread = 1};
  table.send = [](void *self, int64_t rank, const void *bytes, size_t size) {
    return runtime::guarded(
        [&, &channel = *static_cast<ControlChannel *>(self)] {
          std::scoped_lock lock(channel.mutex);
          channel.outgoing.emplace_back(
              rank, std::string(static_cast<const char *>(bytes), size));
          channel.changed.notify_all();
        });
  };
  table.receive = [](void *self, const void **bytes,
                     size_t *size) -> dtopt_error {
    auto &channel = *static_cast<ControlChannel *>(self);
    std::scoped_lock lock(channel.mutex);
    channel.wasPolled = true;
    *size = 0;
    if (channel.incoming.empty())
      return channel.isClosed ? channel.whyClosed.c_str() : nullptr;
    channel.received = std::move(channel.incoming.front());
    channel.incoming.pop_front();
    *bytes = channel.received.data();
    *size = channel.received.size();
    return nullptr;
  };
  return table;
}

std::optional<ControlChannel::Outgoing>
ControlChannel::takeOutgoing(double seconds) {
  std::unique_lock lock(mutex);
  changed.wait_for(lock, runtime::Seconds(seconds),
                   [&] { return isClosed || !outgoing.empty(); });
  if (isClosed && outgoing.empty())
    return std::nullopt;
  return std::exchange(outgoing, {});
}

void ControlChannel::deliver(std::string message) {
  std::scoped_lock lock(mutex);
  incoming.push_back(std::move(message));
}

bool ControlChannel::isInUse() {
  std::scoped_lock lock(mutex);
  return !isClosed && (std::exchange(wasPolled, false) || blockers > 0);
}

/// The job hears of any fault when it is back.
void ControlChannel::pollIfBlocked() {
  dtopt_wait wait{.is_in_background = 1};
  if (blockers > 0)
    dtopt_watch_poll(watch.get(), &wait);
}

void ControlChannel::close(const std::string &reason) {
  std::scoped_lock lock(mutex);
  if (!std::exchange(isClosed, true))
    whyClosed = reason;
  changed.notify_all();
}

static nb::object takeOutgoing(ControlChannel &channel, double seconds) {
  std::optional<ControlChannel::Outgoing> taken;
  {
    nb::gil_scoped_release unlock;
    taken = channel.takeOutgoing(seconds);
  }
  if (!taken)
    return nb::none();
  nb::list messages;
  for (const auto &[rank, message] : *taken)
    messages.append(
        nb::make_tuple(rank, nb::bytes(message.data(), message.size())));
  return messages;
}

void bindControlChannel(nb::module_ &module) {
  nb::class_<ControlChannel>(module, "ControlChannel")
      .def(nb::init<int64_t, int64_t, bool>())
      .def("set_limit",
           [](const ControlChannel &channel, double seconds) {
             run(dtopt_watch_set_limit, channel.getWatch(), seconds);
           })
      .def("begin_wait",
           [](ControlChannel &channel, const char *operation) {
             run([&] {
               dtopt_watch_name(channel.getWatch(), operation);
               return nullptr;
             });
             ++channel.blockers;
           })
      .def("end_wait", [](ControlChannel &channel) { --channel.blockers; })
      .def("fail_wait",
           [](const ControlChannel &channel, const char *fault) {
             dtopt_wait wait{.fault = fault};
             run(dtopt_watch_poll, channel.getWatch(), &wait);
           })
      .def("take_outgoing", takeOutgoing)
      .def("deliver",
           [](ControlChannel &channel, const nb::bytes &message) {
             channel.deliver({message.c_str(), message.size()});
           })
      .def("is_in_use", &ControlChannel::isInUse)
      .def("poll_if_blocked", &ControlChannel::pollIfBlocked,
           nb::call_guard<nb::gil_scoped_release>())
      .def("close", &ControlChannel::close);
}

} // namespace dtopt::python
