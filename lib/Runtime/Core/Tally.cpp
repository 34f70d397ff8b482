#include "Tally.h"

#include <utility>

namespace dtopt::runtime {

Tally::Tally(const Memory &memory, const dtopt_kernel_record &kernels,
             const double *settings)
    : settings(settings), memory(memory), kernels(kernels),
      shared{memory.allocateForProgram(sizeof(dtopt_tally))} {
  addClock(0);
}

size_t Tally::addClock(int64_t steps) {
  clocks.push_back({memory.allocateForProgram(int64_t{sizeof(dtopt_tally)} +
                                              kernels.scalar_count *
                                                  int64_t{sizeof(double)})});
  if (auto count = static_cast<double>(steps); steps != 0)
    memory.writeForProgram(&clocks.back().get()->step, &count, sizeof(count));
  return clocks.size() - 1;
}

int64_t Tally::stepsOf(size_t clock) const {
  double count = 0;
  memory.readForProgram(&count, &clocks[clock].get()->step, sizeof(count));
  return static_cast<int64_t>(count);
}

const double *Tally::noteFactor(const Launcher &launcher, int64_t turn,
                                const double *before, const double *factor) {
  if (std::exchange(lastTurn, turn) != turn)
    launcher.onOneThread(
        kernels.note_factor,
        {.tally = shared.get(), .factor = before, .operand = factor});
  return &shared.get()->factor;
}

void Tally::countStep(const Launcher &launcher, int64_t turn, const void *lr,
                      const uint8_t *condition) {
  if (std::exchange(lastTurn, turn) == turn)
    return;
  for (const Clock &clock : clocks)
    if (!clock.sitsOut)
      launcher.onOneThread(
          kernels.count_step,
          {.tally = clock.get(),
           .operand = lr,
           .condition = condition ? condition : launcher.truth(),
           .settings = settings});
}

bool Tally::sitOut(const uint8_t *unused) {
  for (Clock &clock : clocks)
    clock.sitsOut = true;
  for (auto [param, clock] : clockByParam)
    clocks[clock].sitsOut &= unused[param] != 0;
  std::map<size_t, size_t> leftBehind;
  for (auto &[param, clock] : clockByParam) {
    if (unused[param] == 0 || clocks[clock].sitsOut)
      continue;
    if (!leftBehind.contains(clock))
      leftBehind[clock] = addClock(stepsOf(clock));
    clock = leftBehind[clock];
    clocks[clock].sitsOut = true;
  }
  return !leftBehind.empty();
}

void Tally::rejoin() {
  for (Clock &clock : clocks)
    clock.sitsOut = false;
}

void Tally::readSteps(int64_t *counts) const {
  std::vector<int64_t> byClock(clocks.size());
  for (size_t clock = 0; clock < clocks.size(); ++clock)
    byClock[clock] = stepsOf(clock);
  for (auto [param, clock] : clockByParam)
    counts[param] = byClock[clock];
}

void Tally::writeSteps(const int64_t *counts) {
  clocks.clear();
  std::map<int64_t, size_t> clockByCount;
  for (auto &[param, clock] : clockByParam) {
    if (!clockByCount.contains(counts[param]))
      clockByCount[counts[param]] = addClock(counts[param]);
    clock = clockByCount[counts[param]];
  }
}

} // namespace dtopt::runtime
