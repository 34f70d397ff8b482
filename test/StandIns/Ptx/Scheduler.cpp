#include "Scheduler.h"

#include "Fault.h"

#include <algorithm>

namespace dtopt::ptx {

/// Which of `count` runs at `step`. Starting in the middle puts the first one
/// both before and after others, so a missing barrier shows whether that one
/// gathers or broadcasts.
static size_t turnAt(size_t step, size_t count, bool descends) {
  size_t turn = count / 2 + (descends ? count - 1 - step : step);
  return turn < count ? turn : turn - count;
}

static std::string describe(const uint64_t *id) {
  return std::to_string(id[0]) + "," + std::to_string(id[1]) + "," +
         std::to_string(id[2]);
}

/// The lane whose value `lane` takes, if that is within its segment.
static std::optional<int> sourceOf(ShuffleMode mode, int lane, uint64_t b,
                                   uint64_t c) {
  int distance = b & 31, segment = c >> 8 & 31;
  int limit = (lane & segment) | (c & 31 & ~segment);
  int source = mode == ShuffleMode::Up     ? lane - distance
               : mode == ShuffleMode::Down ? lane + distance
               : mode == ShuffleMode::Butterfly
                   ? lane ^ distance
                   : (lane & segment) | (distance & ~segment);
  if (mode == ShuffleMode::Up ? source < limit : source > limit)
    return std::nullopt;
  return source;
}

Scheduler::Scheduler(const Program &program, Extent grid, Extent block,
                     AddressMap &addresses)
    : program(program), grid(grid), addresses(addresses) {
  threadIds.reserve(size_t{block[0]} * block[1] * block[2]);
  for (uint32_t z = 0; z < block[2]; ++z)
    for (uint32_t y = 0; y < block[1]; ++y)
      for (uint32_t x = 0; x < block[0]; ++x)
        threadIds.push_back({x, y, z});
  size_t count = program.synchronizes ? threadIds.size() : 1;
  // Clearing megabytes of registers would cost more than a small launch. Any
  // thread may run one, but only one at a time.
  static auto &frames = *new std::vector<uint64_t>;
  frames.resize(std::max(frames.size(), count * program.frameSize));
  locals.resize(count * addresses.localSize());
  for (size_t i = 0; i < count; ++i) {
    uint64_t *frame = &frames[i * program.frameSize];
    std::ranges::copy(block, frame + kNtid);
    std::ranges::copy(grid, frame + kNctaid);
    for (auto [slot, value] : program.constants)
      frame[slot] = value;
    threads.push_back({frame, locals.data() + i * addresses.localSize(),
                       &program, &addresses});
  }
}

void Scheduler::failIn(const Thread &thread, const std::string &message) const {
  fail("kernel " + quoted(program.name) + ", PTX line " +
       std::to_string(thread.position->line) + ", block (" +
       describe(thread.frame + kCtaid) + "), thread (" +
       describe(thread.frame + kTid) + "): " + message);
}

void Scheduler::start(Thread &thread, uint32_t index) const {
  std::ranges::copy(threadIds[index], thread.frame + kTid);
  std::ranges::copy(blockId, thread.frame + kCtaid);
  thread.frame[kLaneId] = index % kWarpSize;
  std::fill_n(thread.local, addresses.localSize(), kGarbage);
  thread.position = program.code.data();
  thread.state = Thread::Running;
}

void Scheduler::resume(Thread &thread) const {
  const Instruction *instruction = thread.position;
  try {
    while (instruction)
      instruction = instruction->run(*instruction, thread);
  } catch (const std::exception &fault) {
    thread.position = instruction;
    failIn(thread, fault.what());
  }
}

/// Returns false if a lane that `leader` waits for is elsewhere.
bool Scheduler::finishShuffle(std::span<Thread> warp,
                              const Thread &leader) const {
  const Instruction &shuffle = *leader.position;
  enum { Result, InRange, Value, Lane, Segment, Mask };
  auto mask = static_cast<uint32_t>(leader.operand(shuffle, Mask));
  if (!(mask >> leader.frame[kLaneId] & 1))
    failIn(leader, "the thread is not in the mask of its shuffle");
  std::array<uint64_t, kWarpSize> values;
  values.fill(0x01010101 * static_cast<uint64_t>(kGarbage));
  uint32_t members = 0;
  for (size_t lane = 0; lane < warp.size(); ++lane) {
    const Thread &thread = warp[lane];
    if (!(mask >> lane & 1) || thread.state == Thread::Exited)
      continue;
    if (thread.state != Thread::AtShuffle || thread.position != &shuffle ||
        static_cast<uint32_t>(thread.operand(shuffle, Mask)) != mask)
      return false;
    values[lane] = thread.operand(shuffle, Value);
    members |= 1U << lane;
  }
  for (int lane = 0; lane < std::ssize(warp); ++lane) {
    if (!(members >> lane & 1))
      continue;
    Thread &thread = warp[lane];
    std::optional<int> source = sourceOf(
        static_cast<ShuffleMode>(shuffle.detail), lane,
        thread.operand(shuffle, Lane), thread.operand(shuffle, Segment));
    thread.operand(shuffle, Result) = values[source.value_or(lane)];
    thread.operand(shuffle, InRange) = source.has_value();
    thread.state = Thread::Running;
    ++thread.position;
  }
  return true;
}

/// Runs until each lane is at a barrier or has ended.
void Scheduler::runWarp(std::span<Thread> warp) const {
  for (bool advanced = true; advanced;) {
    for (size_t step = 0; step < warp.size(); ++step)
      if (Thread &thread = warp[turnAt(step, warp.size(), descends)];
          thread.state == Thread::Running)
        resume(thread);
    advanced = false;
    for (const Thread &thread : warp)
      if (thread.state == Thread::AtShuffle)
        advanced |= finishShuffle(warp, thread);
  }
  for (const Thread &thread : warp)
    if (thread.state == Thread::AtShuffle)
      failIn(thread, "not all threads in the mask reach this shuffle");
}

/// Returns false if all threads have ended.
bool Scheduler::finishBarrier() {
  const Instruction *barrier = nullptr;
  for (Thread &thread : threads) {
    if (thread.state == Thread::Exited)
      continue;
    if (barrier && thread.position != barrier)
      failIn(thread,
             "not all live threads reach this barrier: others wait at line " +
                 std::to_string(barrier->line));
    barrier = thread.position++;
    thread.state = Thread::Running;
  }
  return barrier != nullptr;
}

void Scheduler::runBlock() {
  addresses.spoilShared();
  size_t count = threadIds.size();
  if (!program.synchronizes) {
    for (size_t step = 0; step < count; ++step) {
      start(threads[0], turnAt(step, count, descends));
      resume(threads[0]);
    }
    return;
  }
  for (size_t index = 0; index < count; ++index)
    start(threads[index], index);
  size_t warps = (count + kWarpSize - 1) / kWarpSize;
  do {
    for (size_t step = 0; step < warps; ++step) {
      size_t first = turnAt(step, warps, descends) * kWarpSize;
      runWarp({&threads[first], std::min<size_t>(kWarpSize, count - first)});
    }
    descends = !descends;
  } while (finishBarrier());
}

void Scheduler::runGrid() {
  uint64_t plane = uint64_t{grid[0]} * grid[1], count = plane * grid[2];
  for (uint64_t step = 0; step < count; ++step) {
    uint64_t index = turnAt(step, count, true);
    blockId = {static_cast<uint32_t>(index % grid[0]),
               static_cast<uint32_t>(index % plane / grid[0]),
               static_cast<uint32_t>(index / plane)};
    // A race that one direction hides shows in the next block.
    descends = step % 2 == 0;
    runBlock();
  }
}

} // namespace dtopt::ptx
