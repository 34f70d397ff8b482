#include "Mailbox.h"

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

Mailbox::Mailbox(int64_t rank, int64_t worldSize, bool hasCarrier)
    : watch(createWatch(rank, worldSize, hasCarrier ? &mail : nullptr)) {}

dtopt_mail Mailbox::describe() {
  dtopt_mail table{
      .struct_size = sizeof(dtopt_mail), .self = this, .allows_any_thread = 1};
  table.send = [](void *self, int64_t rank, const void *bytes, size_t size) {
    return runtime::guarded([&, &box = *static_cast<Mailbox *>(self)] {
      std::scoped_lock lock(box.mutex);
      box.outgoing.emplace_back(
          rank, std::string(static_cast<const char *>(bytes), size));
      box.changed.notify_all();
    });
  };
  table.receive = [](void *self, const void **bytes,
                     size_t *size) -> dtopt_error {
    auto &box = *static_cast<Mailbox *>(self);
    std::scoped_lock lock(box.mutex);
    box.wasAsked = true;
    *size = 0;
    if (box.incoming.empty())
      return box.isClosed ? box.whyClosed.c_str() : nullptr;
    box.received = std::move(box.incoming.front());
    box.incoming.pop_front();
    *bytes = box.received.data();
    *size = box.received.size();
    return nullptr;
  };
  return table;
}

std::optional<Mailbox::Outgoing> Mailbox::take(double seconds) {
  std::unique_lock lock(mutex);
  changed.wait_for(lock, runtime::Seconds(seconds),
                   [&] { return isClosed || !outgoing.empty(); });
  if (isClosed && outgoing.empty())
    return std::nullopt;
  return std::exchange(outgoing, {});
}

void Mailbox::deliver(std::string letter) {
  std::scoped_lock lock(mutex);
  incoming.push_back(std::move(letter));
}

bool Mailbox::isInUse() {
  std::scoped_lock lock(mutex);
  return !isClosed && (std::exchange(wasAsked, false) || blockers > 0);
}

/// The job hears of any fault when it is back.
void Mailbox::attend() {
  dtopt_wait wait{.is_in_background = 1};
  if (blockers > 0)
    dtopt_watch_poll(watch.get(), &wait);
}

void Mailbox::close(const std::string &reason) {
  std::scoped_lock lock(mutex);
  if (!std::exchange(isClosed, true))
    whyClosed = reason;
  changed.notify_all();
}

static nb::object take(Mailbox &box, double seconds) {
  std::optional<Mailbox::Outgoing> taken;
  {
    nb::gil_scoped_release unlock;
    taken = box.take(seconds);
  }
  if (!taken)
    return nb::none();
  nb::list letters;
  for (const auto &[rank, letter] : *taken)
    letters.append(
        nb::make_tuple(rank, nb::bytes(letter.data(), letter.size())));
  return letters;
}

void bindMailbox(nb::module_ &module) {
  nb::class_<Mailbox>(module, "Mailbox")
      .def(nb::init<int64_t, int64_t, bool>())
      .def("set_limit",
           [](const Mailbox &box, double seconds) {
             run(dtopt_watch_set_limit, box.getWatch(), seconds);
           })
      .def("begin_wait",
           [](Mailbox &box, const char *operation) {
             run([&] {
               dtopt_watch_name(box.getWatch(), operation);
               return nullptr;
             });
             ++box.blockers;
           })
      .def("end_wait", [](Mailbox &box) { --box.blockers; })
      .def("fail_wait",
           [](const Mailbox &box, const char *fault) {
             dtopt_wait wait{.fault = fault};
             run(dtopt_watch_poll, box.getWatch(), &wait);
           })
      .def("take", take)
      .def("deliver",
           [](Mailbox &box, const nb::bytes &letter) {
             box.deliver({letter.c_str(), letter.size()});
           })
      .def("is_in_use", &Mailbox::isInUse)
      .def("attend", &Mailbox::attend, nb::call_guard<nb::gil_scoped_release>())
      .def("close", &Mailbox::close);
}

} // namespace dtopt::python
