#include "Machine/Stream.h"

#include "Machine/Device.h"

#include <algorithm>
#include <optional>

namespace dtopt::standin {
namespace {

using std::chrono::steady_clock;

constexpr size_t kHostTimeline = 0;

struct StreamHandle {
  static constexpr const char *kName = "stream";
  Stream *stream;
};

struct Schedule {
  std::vector<Stream *> streams;
  std::map<int, Stream *> nullStreams;
  /// All threads share it: how they order themselves is out of sight.
  Clock hostClock;
  std::optional<steady_clock::time_point> stalledSince;
  const Stream *running = nullptr;
};

/// The host has seen all that `clock` knows.
void observe(const Clock &clock) {
  auto &schedule = the<Schedule>();
  schedule.hostClock.join(clock);
  Clock knownToAll = schedule.hostClock;
  for (Stream *stream : schedule.streams)
    if (!stream->queue.empty())
      knownToAll.meet(stream->queue.front().clock);
  forgetAccesses(knownToAll);
}

[[noreturn]] void failHang(double seconds) {
  std::string blocked;
  for (Stream *stream : the<Schedule>().streams)
    if (!stream->queue.empty())
      blocked += text("\n  blocked: ", stream->queue.front().name);
  fail("hang in `", Call::current(), "`: no progress for ", seconds, " s",
       blocked);
}

/// What the host needs is blocked. Another rank may be waiting for other work.
void idle() {
  static const double patience = setting("STAND_IN_PATIENCE", 60);
  auto &schedule = the<Schedule>();
  advanceAll();
  if (!schedule.stalledSince) {
    schedule.stalledSince = steady_clock::now();
    return;
  }
  std::chrono::duration<double> stalled =
      steady_clock::now() - *schedule.stalledSince;
  if (stalled.count() > patience)
    failHang(patience);
  // Ranks outnumber cores, so the longer the wait, the rarer the polls.
  Call::sleep(std::chrono::microseconds(
      static_cast<int>(std::clamp(stalled.count() * 1e5, 50.0, 2000.0))));
}

} // namespace

Work localWork(Accesses accesses, std::function<void()> run) {
  // Shared, since a copy to the device carries its data.
  auto shared = std::make_shared<std::function<void()>>(std::move(run));
  return {std::move(accesses), [shared]() -> Step {
            return [shared](Accesses &) {
              (*shared)();
              return true;
            };
          }};
}

Stream &Stream::create() {
  auto &streams = the<Schedule>().streams;
  return *streams.emplace_back(new Stream(currentDevice(), streams.size() + 1));
}

Stream &Stream::of(const void *handle) {
  // CUDA's other name for the null stream is 1.
  if (std::bit_cast<uintptr_t>(handle) > 1)
    return *all<StreamHandle>()[handle].stream;
  Stream *&stream = the<Schedule>().nullStreams[currentDevice()];
  if (!stream)
    stream = &create();
  return *stream;
}

void *Stream::createHandle() {
  void *handle = nullptr;
  all<StreamHandle>().add(&handle, {&create()});
  return handle;
}

void Stream::destroyHandle(const void *handle) {
  all<StreamHandle>().remove(handle);
}

void Stream::push(const std::string &name, Accesses accesses, Step step) {
  clock.join(the<Schedule>().hostClock);
  clock.tick(timeline);
  queue.push_back({name, std::move(accesses), std::move(step), clock});
  if (takesHostMemory())
    advance();
}

void Stream::enqueue(const Work &work) {
  for (const Access &access : work.accesses)
    checkAccess(access, device);
  push(work.name, work.accesses, work.issue());
}

MarkRef Stream::mark() {
  auto mark = std::make_shared<Mark>(Mark{this});
  push(Call::current(), {}, [mark](Accesses &) {
    mark->time = steady_clock::now();
    mark->isReached = true;
    return true;
  });
  mark->clock = clock;
  return mark;
}

void Stream::waitFor(const MarkRef &mark) {
  clock.join(mark->clock);
  push(Call::current(), {}, [mark](Accesses &) {
    mark->stream->advance(mark.get());
    return mark->isReached;
  });
}

void Stream::advance(const Mark *until) {
  while (!queue.empty() && !(until && until->isReached)) {
    Pending &next = queue.front();
    the<Schedule>().running = this;
    if (!next.step(next.accesses))
      return;
    if (!takesHostMemory())
      recordAccesses(next.name, timeline, next.clock, next.accesses);
    queue.pop_front();
    noteProgress();
  }
}

const Stream &Stream::running() { return *the<Schedule>().running; }

void Stream::synchronize() { standin::synchronize(*mark()); }

bool Stream::poll() {
  if (queue.empty()) {
    observe(clock);
    return true;
  }
  advance();
  if (!queue.empty())
    idle();
  return false;
}

void synchronize(const Mark &mark) {
  waitUntil([&] {
    mark.stream->advance(&mark);
    return mark.isReached;
  });
  observe(mark.clock);
}

void advanceAll() {
  for (Stream *stream : the<Schedule>().streams)
    stream->advance();
}

void synchronizeDevice(int device) {
  // A copy, since another thread may add streams during a wait.
  for (Stream *stream : std::vector(the<Schedule>().streams))
    if (stream->device == device)
      stream->synchronize();
}

bool hostHasSeen(const Mark &mark) {
  size_t timeline = mark.stream->timeline;
  return mark.clock[timeline] <= the<Schedule>().hostClock[timeline];
}

void accessFromHost(const Accesses &accesses) {
  auto &schedule = the<Schedule>();
  for (const Access &access : accesses) {
    checkAccess(access, currentDevice());
    // Pending work would report this itself, but it may never run.
    for (Stream *stream : schedule.streams)
      for (const Stream::Pending &pending : stream->queue)
        for (const Access &other : pending.accesses)
          if (access.conflictsWith(other))
            failRace(pending.name, Call::current());
  }
  schedule.hostClock.tick(kHostTimeline);
  recordAccesses(Call::current(), kHostTimeline, schedule.hostClock, accesses);
}

void waitUntil(const std::function<bool()> &attempt) {
  noteProgress();
  while (!attempt())
    idle();
}

void noteProgress() { the<Schedule>().stalledSince.reset(); }

} // namespace dtopt::standin
