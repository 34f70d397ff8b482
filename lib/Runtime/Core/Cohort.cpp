// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Splits a step counter when only some of its parameters skip a step.

#include "Cohort.h"

namespace dtopt::runtime {

Cohort::Cohort(const Memory &memory, int64_t counterSize, const Rule &rule,
               const Tunings &tunings)
    : factor(memory.allocateForProgram(sizeof(double))), memory(memory),
      counterSize(counterSize), rule(rule), tunings(tunings) {
  addCounter(DTOPT_NONE, 0);
}

size_t Cohort::addCounter(int64_t tuning, int64_t steps) {
  counters.push_back(
      {memory.allocateForProgram(counterSize * int64_t{sizeof(double)}),
       tuning});
  if (auto count = static_cast<double>(steps); steps != 0)
    memory.writeForProgram(counters.back().memory.get(), &count, sizeof(count));
  return counters.size() - 1;
}

int64_t Cohort::stepsOf(size_t number) const {
  double count = 0;
  memory.readForProgram(&count, counter(number), sizeof(count));
  return static_cast<int64_t>(count);
}

const dtopt_list *Cohort::listRunning() {
  running.clear();
  runningTunings.clear();
  for (size_t number = 0; number < counters.size(); ++number)
    if (!isSkipped(number)) {
      running.push_back({.counter = counter(number)});
      runningTunings.push_back(counters[number].tuning);
    }
  return &(listed = {running.data(), std::ssize(running)});
}

void Cohort::choose(const dtopt_batch &one, dtopt_bucket &bucket) const {
  int64_t tuning = runningTunings.at(&one - running.data());
  bucket.buffers[DTOPT_SETTINGS] = tunings.settingsOf(rule, tuning);
  bucket.buffers[DTOPT_RATE_FACTOR] = {
      const_cast<double *>(tunings.rateFactorOf(tuning)), 1};
}

bool Cohort::skipUnused(const uint8_t *unused) {
  for (Counter &each : counters)
    each.isSkipped = true;
  for (auto [param, number] : numberByParam)
    counters[number].isSkipped &= unused[param] != 0;
  std::map<size_t, size_t> splitOff;
  for (auto &[param, number] : numberByParam) {
    if (unused[param] == 0 || isSkipped(number))
      continue;
    if (!splitOff.contains(number))
      splitOff[number] = addCounter(counters[number].tuning, stepsOf(number));
    number = splitOff[number];
    counters[number].isSkipped = true;
  }
  return !splitOff.empty();
}

void Cohort::clearSkips() {
  for (Counter &each : counters)
    each.isSkipped = false;
}

void Cohort::readSteps(int64_t *counts) const {
  std::vector<int64_t> byNumber(counters.size());
  for (size_t number = 0; number < counters.size(); ++number)
    byNumber[number] = stepsOf(number);
  for (auto [param, number] : numberByParam)
    counts[param] = byNumber[number];
}

bool Cohort::writeStepsInPlace(const int64_t *counts) {
  std::map<size_t, int64_t> byNumber;
  for (auto [param, number] : numberByParam)
    if (byNumber.try_emplace(number, counts[param]).first->second !=
            counts[param] ||
        counters[number].tuning != tunings.of(param))
      return false;
  std::vector<double> values(counterSize);
  for (auto [number, count] : byNumber) {
    values[0] = static_cast<double>(count);
    memory.writeForProgram(counter(number), values.data(),
                           counterSize * int64_t{sizeof(double)});
  }
  clearSkips();
  return true;
}

bool Cohort::writeSteps(const int64_t *counts) {
  // A captured CUDA graph has the counters' addresses.
  if (writeStepsInPlace(counts))
    return false;
  counters.clear();
  std::map<std::pair<int64_t, int64_t>, size_t> numbers;
  for (auto &[param, number] : numberByParam) {
    auto [entry, isNew] =
        numbers.try_emplace({tunings.of(param), counts[param]});
    if (isNew)
      entry->second = addCounter(tunings.of(param), counts[param]);
    number = entry->second;
  }
  return true;
}

} // namespace dtopt::runtime
