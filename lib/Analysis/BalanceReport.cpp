// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Groups ranks by load, and compares the plan with the baselines and a lower
// bound.

#include "BalanceReport.h"

#include "dtopt/Analysis/Loads.h"
#include "llvm/Support/Format.h"

#include <cmath>

using namespace mlir;
namespace json = llvm::json;

namespace dtopt {
namespace {

constexpr StringLiteral kFigureKeys[] = {"work", "bytes_sent", "memory",
                                         "seconds"};
using Figures = std::array<double, std::size(kFigureKeys)>;

/// Rounded, so that sums in different orders come out equal.
Figures figuresOf(const Load &load) {
  int exponent = 0;
  double fraction = std::frexp(load.cost.seconds, &exponent);
  return {std::round(load.cost.work), std::round(load.cost.bytesSent),
          static_cast<double>(load.memory.total()),
          std::ldexp(std::round(std::ldexp(fraction, 30)), exponent - 30)};
}

void writeFigures(const Figures &figures, json::OStream &out) {
  for (auto [key, figure] : llvm::zip(kFigureKeys, figures)) {
    out.attributeBegin(key);
    out.rawValue([&](raw_ostream &stream) {
      stream << llvm::format(figure == std::round(figure) ? "%.0f" : "%.9g",
                             figure);
    });
    out.attributeEnd();
  }
}

/// Rising ranks, as few evenly spaced runs.
struct RankRuns {
  struct Run {
    int64_t first, count, stride;
  };

  void add(Rank rank) {
    ++count;
    Run *last = runs.empty() ? nullptr : &runs.back();
    if (last && last->count == 1)
      last->stride = rank - last->first;
    if (last && rank == last->first + last->count * last->stride)
      ++last->count;
    else
      runs.push_back({rank, 1, 1});
  }

  SmallVector<Run, 1> runs;
  int64_t count = 0;
};

/// Ranks with the same key share a row. Rows go by their first rank.
template <typename KeyOf>
auto groupRanks(const ModuleInfo &moduleInfo, const KeyOf &keyOf) {
  using Key = decltype(keyOf(0));
  llvm::MapVector<Key, RankRuns, std::map<Key, unsigned>> rows;
  for (Rank rank = 0; rank < moduleInfo.mesh.worldSize(); ++rank)
    rows[keyOf(rank)].add(rank);
  return rows;
}

void writeMemory(const ModuleInfo &moduleInfo, const Loads &loads,
                 json::OStream &out) {
  for (const auto &[bytes, ranks] :
       groupRanks(moduleInfo, [&](Rank rank) { return loads.of(rank).memory; }))
    out.object([&] {
      out.attribute("first_rank", ranks.runs.front().first);
      out.attribute("rank_count", ranks.count);
      out.attribute("parameters", bytes.parameters);
      out.attribute("gradients", bytes.gradients);
      out.attribute("state", bytes.state);
      out.attribute("scratch", bytes.scratch + bytes.terms);
      out.attribute("total", bytes.total());
    });
}

void writeRanks(const RankRuns &ranks, json::OStream &out) {
  out.attribute("rank_count", ranks.count);
  out.attributeBegin("ranks");
  out.rawValue([&](raw_ostream &stream) {
    stream << '[';
    llvm::interleaveComma(ranks.runs, stream, [&](RankRuns::Run run) {
      stream << '[' << run.first << ", " << run.count << ", " << run.stride
             << ']';
    });
    stream << ']';
  });
  out.attributeEnd();
}

struct Summary {
  Figures largest = {};
  double meanWork = 0;
};

Summary writeLoads(StringRef key, const ModuleInfo &moduleInfo,
                   const Loads &loads, json::OStream &out) {
  auto rows = groupRanks(moduleInfo,
                         [&](Rank rank) { return figuresOf(loads.of(rank)); });
  Summary summary;
  for (const auto &[figures, ranks] : rows) {
    for (auto [largest, figure] : llvm::zip(summary.largest, figures))
      largest = std::max(largest, figure);
    summary.meanWork += figures.front() * static_cast<double>(ranks.count);
  }
  summary.meanWork /= static_cast<double>(moduleInfo.mesh.worldSize());
  out.attributeObject(key, [&] {
    writeFigures(summary.largest, out);
    out.attributeArray("loads", [&] {
      for (const auto &[figures, ranks] : rows)
        out.object([&] {
          writeFigures(figures, out);
          writeRanks(ranks, out);
        });
    });
  });
  return summary;
}

void writeMachine(const Machine &machine, json::OStream &out) {
  out.attribute("machine", machine.name);
  out.attribute("flops_per_second", machine.flopsPerSecond);
  out.attribute("memory_bytes_per_second", machine.memoryBytesPerSecond);
  out.attribute("node_bytes_per_second", machine.node.bytesPerSecond);
  out.attribute("network_bytes_per_second", machine.network.bytesPerSecond);
  out.attribute("node_latency_seconds", machine.node.latency);
  out.attribute("network_latency_seconds", machine.network.latency);
}

} // namespace

void writeBalance(const ModuleInfo &moduleInfo, const Plan &plan,
                  json::OStream &out) {
  CostModel costs(moduleInfo, *plan.target);
  PlannerOptions options = PlannerOptions::recordedOn(moduleInfo.module);
  Loads loads(costs, plan, assignmentOf(moduleInfo, plan));
  out.attributeArray("memory", [&] { writeMemory(moduleInfo, loads, out); });
  out.attributeObject("balance", [&] {
    Figures distance = writeLoads("plan", moduleInfo, loads, out).largest;
    Summary classic =
        writeLoads("classic", moduleInfo,
                   {costs, plan, assignBySize(costs, options)}, out);
    writeLoads("largest_first", moduleInfo,
               {costs, plan, assignLargestFirst(costs, options)}, out);
    Figures bounds = figuresOf(findLowerBound(costs, plan));
    // Only owners' exchanges can give a figure whose bound is 0.
    for (auto [figure, bound] : llvm::zip(distance, bounds))
      figure = bound > 0 ? figure / bound : 1;
    out.attributeObject("lower_bound", [&] { writeFigures(bounds, out); });
    out.attributeObject("distance", [&] { writeFigures(distance, out); });
    out.attribute("mean_work", classic.meanWork);
  });
  out.attributeObject("cost_model", [&] { writeMachine(costs.machine, out); });
}

} // namespace dtopt
