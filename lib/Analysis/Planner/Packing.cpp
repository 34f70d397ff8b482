// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Balances jobs greedily, largest first, and then by moves and swaps.

#include "Packing.h"

#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <set>

namespace dtopt::planner {
namespace {

/// How many of the lightest bins the heaviest tries to exchange jobs with.
constexpr int kPartners = 32;
/// The search looks at this many exchanges, and this many more for each job.
constexpr int64_t kTrials = 100000, kTrialsPerJob = 32;
/// Smaller gains are rounding.
constexpr double kLeastGain = 1e-9;

/// The indices below `count`, by falling `weightOf` and then rising.
template <typename Weigh>
std::vector<size_t> heaviestFirst(size_t count, const Weigh &weightOf) {
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) {
    return std::pair(-weightOf(index), index);
  });
  return order;
}

/// One position, or those of a wide job. They wait for each other, so whatever
/// else the first of them does holds up all.
struct Bin {
  int64_t position;
  Need load;
  std::vector<size_t> jobs;
};

class Packing {
public:
  Packing(std::span<const Job> jobs, double cap)
      : jobs(jobs), cap(cap), positions(jobs.size()) {}

  bool placeWideJobs(std::span<const Need> loads);
  /// By time it keeps to the cap, or fails.
  bool fill(Measure measure);
  void improve(Measure measure);
  Packed finish() &&;

private:
  /// A bin's jobs by weight.
  using Contents = std::multimap<double, size_t>;
  struct Exchange {
    Contents::const_iterator given;
    std::optional<Contents::const_iterator> taken;
    Need heavy, light;
  };

  std::optional<Exchange> findExchange(Measure measure, size_t heavy,
                                       size_t light);
  std::set<std::pair<double, size_t>> sortBins(Measure measure) const;

  std::span<const Job> jobs;
  double cap;
  std::vector<int64_t> positions;
  std::vector<Bin> bins;
  std::vector<Contents> contents;
  int64_t trials = 0;
};

/// The scratch stays, as another job may need it.
Need without(Need load, const Need &job) {
  return load + Need{-job.seconds, -job.work, -job.state, 0};
}

} // namespace

bool Packing::placeWideJobs(std::span<const Need> loads) {
  std::map<int64_t, std::vector<size_t>, std::greater<>> byWidth;
  for (size_t job : heaviestFirst(
           jobs.size(), [&](size_t job) { return jobs[job].need.seconds; }))
    if (jobs[job].width > 1)
      byWidth[jobs[job].width].push_back(job);

  std::vector<bool> isTaken(loads.size());
  for (const auto &[width, wide] : byWidth) {
    std::vector<Bin> windows;
    for (int64_t first = 0; first + width <= std::ssize(loads);
         first += width) {
      auto begin = isTaken.begin() + first;
      if (std::find(begin, begin + width, true) != begin + width)
        continue;
      windows.push_back({first});
      for (const Need &load : loads.subspan(first, width))
        windows.back().load.cover(load);
    }
    if (windows.size() < wide.size())
      return false;
    std::ranges::sort(windows, {}, [](const Bin &window) {
      return std::pair(window.load.seconds, window.position);
    });
    for (size_t index = 0; index < wide.size(); ++index) {
      const Bin &window = windows[index];
      positions[wide[index]] = window.position;
      bins.push_back({window.position, window.load + jobs[wide[index]].need});
      std::fill_n(isTaken.begin() + window.position, width, true);
    }
  }
  for (int64_t position = 0; position < std::ssize(loads); ++position)
    if (!isTaken[position])
      bins.push_back({position, loads[position]});
  return true;
}

std::set<std::pair<double, size_t>> Packing::sortBins(Measure measure) const {
  std::set<std::pair<double, size_t>> order;
  for (size_t bin = 0; bin < bins.size(); ++bin)
    order.emplace(bins[bin].load.level(measure), bin);
  return order;
}

bool Packing::fill(Measure measure) {
  auto lightest = sortBins(measure);
  // Bins that have no room for the kind of job at hand.
  decltype(lightest) full;
  Need last;
  for (size_t job : heaviestFirst(jobs.size(), [&](size_t job) {
         return jobs[job].need.level(measure);
       })) {
    const Need &need = jobs[job].need;
    if (jobs[job].width > 1)
      continue;
    if (need.state < last.state || need.scratch < last.scratch)
      lightest.merge(full);
    last = need;
    while (measure == Measure::Time && !lightest.empty() &&
           (bins[lightest.begin()->second].load + need).memory() > cap)
      full.insert(lightest.extract(lightest.begin()));
    if (lightest.empty())
      return false;
    auto entry = lightest.extract(lightest.begin());
    Bin &bin = bins[entry.value().second];
    bin.load = bin.load + need;
    bin.jobs.push_back(job);
    entry.value().first = bin.load.level(measure);
    lightest.insert(std::move(entry));
  }
  return true;
}

/// The move or swap that brings two bins nearest each other, if any helps.
std::optional<Packing::Exchange>
Packing::findExchange(Measure measure, size_t heavy, size_t light) {
  const Need &heavyLoad = bins[heavy].load, &lightLoad = bins[light].load;
  double gap = heavyLoad.level(measure) - lightLoad.level(measure);
  double toBeat = heavyLoad.level(measure) * (1 - kLeastGain);
  double room = std::max({cap, heavyLoad.memory(), lightLoad.memory()});
  std::optional<Exchange> best;
  auto consider = [&](Exchange exchange) {
    --trials;
    const Need &given = jobs[exchange.given->second].need;
    Need taken = exchange.taken ? jobs[(*exchange.taken)->second].need : Need();
    exchange.heavy = without(heavyLoad, given) + taken;
    exchange.light = without(lightLoad, taken) + given;
    double level =
        std::max(exchange.heavy.level(measure), exchange.light.level(measure));
    if (level < toBeat &&
        std::max(exchange.heavy.memory(), exchange.light.memory()) <= room) {
      toBeat = level;
      best = exchange;
    }
  };
  const Contents &ours = contents[heavy], &theirs = contents[light];
  for (auto given = ours.begin(); given != ours.end();
       given = ours.upper_bound(given->first)) {
    consider({given});
    auto taken = theirs.lower_bound(given->first - gap / 2);
    if (taken != theirs.end())
      consider({given, taken});
    if (taken != theirs.begin())
      consider({given, std::prev(taken)});
  }
  return best;
}

void Packing::improve(Measure measure) {
  contents.assign(bins.size(), {});
  for (size_t bin = 0; bin < bins.size(); ++bin)
    for (size_t job : bins[bin].jobs)
      contents[bin].emplace(measure == Measure::Time ? jobs[job].need.seconds
                                                     : jobs[job].need.state,
                            job);
  auto order = sortBins(measure);
  auto setLoad = [&](size_t bin, const Need &load) {
    order.erase({bins[bin].load.level(measure), bin});
    bins[bin].load = load;
    order.emplace(load.level(measure), bin);
  };
  for (trials = kTrials + kTrialsPerJob * std::ssize(jobs); trials > 0;) {
    size_t heavy = order.rbegin()->second, light = heavy;
    std::optional<Exchange> exchange;
    // Bins of one level mostly hold the same, so one stands for them.
    auto partner = order.begin();
    for (int tried = 0; !exchange && tried < kPartners &&
                        partner->first < order.rbegin()->first;
         ++tried) {
      light = partner->second;
      exchange = findExchange(measure, heavy, light);
      partner = order.size() <= kPartners
                    ? std::next(partner)
                    : order.upper_bound({partner->first, bins.size()});
    }
    if (!exchange)
      break;
    if (exchange->taken)
      contents[heavy].insert(contents[light].extract(*exchange->taken));
    contents[light].insert(contents[heavy].extract(exchange->given));
    setLoad(heavy, exchange->heavy);
    setLoad(light, exchange->light);
  }
  for (size_t bin = 0; bin < bins.size(); ++bin) {
    bins[bin].jobs.clear();
    for (auto [weight, job] : contents[bin])
      bins[bin].jobs.push_back(job);
  }
}

Packed Packing::finish() && {
  Packed packed{std::move(positions)};
  for (const Bin &bin : bins) {
    for (size_t job : bin.jobs)
      packed.positions[job] = bin.position;
    packed.excess = std::max(packed.excess, bin.load.memory() - cap);
    packed.seconds = std::max(packed.seconds, bin.load.seconds);
  }
  return packed;
}

Packed pack(std::span<const Need> loads, std::span<const Job> jobs,
            double cap) {
  Packing start(jobs, cap);
  if (!start.placeWideJobs(loads))
    return {.excess = INFINITY};
  Packing packing = start;
  if (!packing.fill(Measure::Time)) {
    packing = start;
    packing.fill(Measure::Memory);
    packing.improve(Measure::Memory);
  }
  packing.improve(Measure::Time);
  return std::move(packing).finish();
}

std::vector<int64_t> packGreedily(std::span<const double> weights,
                                  int64_t positions) {
  std::vector<Job> jobs;
  for (double weight : weights)
    jobs.push_back({{.seconds = weight}});
  Packing packing(jobs, INFINITY);
  // Positions past the number of jobs could never be chosen.
  packing.placeWideJobs(
      std::vector<Need>(std::min<int64_t>(positions, std::ssize(jobs))));
  packing.fill(Measure::Time);
  return std::move(packing).finish().positions;
}

} // namespace dtopt::planner
