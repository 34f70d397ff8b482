// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Turns a stopped simulation into the waits and timelines that Python shows.

#include "Evidence.h"

using namespace mlir;
namespace json = llvm::json;

namespace dtopt {

constexpr size_t kMaxRows = 64;
/// How many ops are shown around each that matters.
constexpr unsigned kOpsBefore = 4, kOpsAfter = 2;

static std::string asUtf8(StringRef text) {
  return json::isUTF8(text) ? text.str() : json::fixUTF8(text);
}

static json::Value describe(Location loc) {
  auto place = loc->findInstanceOf<FileLineColRange>();
  if (!place)
    return nullptr;
  return json::Object{{"file", asUtf8(place.getFilename())},
                      {"line", place.getStartLine()},
                      {"column", place.getStartColumn()}};
}

json::Object describeAsJson(const Finding &finding) {
  json::Object fault = finding.evidence ? *finding.evidence : json::Object();
  fault["rule"] = nameOfDiagId(finding.id);
  fault["message"] = asUtf8(finding.message);
  fault["location"] = describe(finding.loc);
  return fault;
}

Evidence::Evidence(Simulation &simulation)
    : simulation(simulation), matching(simulation.matching) {
  for (const Trace &trace : matching.traces) {
    unsigned number = 0;
    for (const Action &action : trace.actions) {
      firstNumbers.push_back(number);
      number += action.messages.size();
    }
  }
}

unsigned Evidence::numberOf(Match::Endpoint endpoint) const {
  return firstNumbers[matching.indexOf(endpoint.site)] + endpoint.message;
}

json::Value Evidence::nameOf(Match::Endpoint endpoint) const {
  return json::Array{matching.traces[endpoint.site.trace].rank,
                     numberOf(endpoint)};
}

StringRef Evidence::stateOf(Match::Endpoint endpoint) {
  if (simulation.batch(endpoint.site).obstacles > 0)
    return "unreached";
  unsigned match = matching.matchesOf(endpoint.site)[endpoint.message];
  return simulation.matchStates[match].count < matching.matches[match].expected
             ? "stuck"
             : "finished";
}

json::Object Evidence::drawRow(unsigned trace, ArrayRef<unsigned> marks,
                               bool isClash) {
  json::Array ops;
  unsigned number = 0;
  for (auto [index, action] : llvm::enumerate(matching.traces[trace].actions))
    for (unsigned at = 0; at < action.messages.size(); ++at, ++number) {
      if (llvm::none_of(marks, [&](unsigned mark) {
            return number + kOpsBefore >= mark && number <= mark + kOpsAfter;
          }))
        continue;
      Match::Endpoint endpoint{{trace, static_cast<unsigned>(index)}, at};
      const Message &message = action.messages[at];
      // The simulation goes on past a disagreement, but a job would not.
      StringRef state = !isClash || number < marks.front()  ? stateOf(endpoint)
                        : llvm::is_contained(marks, number) ? "mismatch"
                                                            : "unreached";
      ops.push_back(json::Object{
          {"number", number},
          {"label", asUtf8(simulation.what(endpoint))},
          {"kind", message.is(TransferKind::Send)   ? "send"
                   : message.is(TransferKind::Recv) ? "recv"
                                                    : "collective"},
          {"state", state},
          {"location", describe(message.op->getLoc())}});
    }
  return json::Object{{"rank", matching.traces[trace].rank},
                      {"name", asUtf8(simulation.who(trace))},
                      {"count", number},
                      {"ops", std::move(ops)}};
}

json::Array Evidence::drawTimeline(const Marks &marks, bool isClash) {
  json::Array rows;
  // The cause is at the end of the waits.
  for (const auto &[trace, numbers] : marks.getArrayRef().take_back(kMaxRows))
    rows.push_back(drawRow(trace, numbers, isClash));
  return rows;
}

json::Object Evidence::ofClash(Match::Endpoint first, Match::Endpoint second) {
  json::Array members;
  for (Match::Endpoint endpoint : simulation.matchAt(first).endpoints)
    members.push_back(nameOf(endpoint));
  Marks marks;
  for (Match::Endpoint endpoint : {first, second})
    marks[endpoint.site.trace].push_back(numberOf(endpoint));
  return json::Object{{"clash", json::Array{nameOf(first), nameOf(second)}},
                      {"members", std::move(members)},
                      {"timeline", drawTimeline(marks, /*isClash=*/true)}};
}

/// "op" waits together with "arrived", for "late" ops and "absent" ranks. The
/// first of "absent", or else of "late", is followed further.
json::Object Evidence::describeWait(Match::Endpoint endpoint,
                                    ArrayRef<unsigned> absent) {
  json::Array arrived, late, absentRanks;
  for (Match::Endpoint other : simulation.matchAt(endpoint).endpoints)
    (simulation.batch(other.site).obstacles > 0 ? late : arrived)
        .push_back(nameOf(other));
  for (unsigned trace : absent)
    absentRanks.push_back(matching.traces[trace].rank);
  return json::Object{{"op", nameOf(endpoint)},
                      {"arrived", std::move(arrived)},
                      {"late", std::move(late)},
                      {"absent", std::move(absentRanks)}};
}

json::Object Evidence::ofWaits(Match::Endpoint endpoint) {
  json::Object evidence;
  json::Array waits;
  Marks marks;
  Terms guards;
  DenseMap<unsigned, size_t> places;
  while (true) {
    unsigned batch = matching.indexOf(endpoint.site);
    if (auto [place, isNew] = places.try_emplace(batch, waits.size()); !isNew) {
      evidence["cycle"] = place->second;
      break;
    }
    if (!listed.insert(batch).second)
      return json::Object{{"follows", true}};
    marks[endpoint.site.trace].push_back(numberOf(endpoint));
    SmallVector<unsigned> absent = simulation.findAbsentTraces(endpoint);
    waits.push_back(describeWait(endpoint, absent));
    if (absent.empty()) {
      Match::Endpoint late = simulation.findLatePartner(endpoint);
      marks[late.site.trace].push_back(numberOf(late));
      endpoint = simulation.findBlocker(late.site, guards);
      continue;
    }
    unsigned next = absent.front();
    Site rest{next, simulation.nextActions[next]};
    if (!simulation.isStuck(next)) {
      // Its last ops show how far it came.
      marks[next].push_back(
          rest.action == 0 ? 0 : numberOf({{next, rest.action - 1}, 0}));
      break;
    }
    endpoint = simulation.findBlocker(rest, guards);
  }
  evidence["waits"] = std::move(waits);
  evidence["buffered"] = simulation.finishesIfSendsAreBuffered();
  evidence["timeline"] = drawTimeline(marks, /*isClash=*/false);
  return evidence;
}

} // namespace dtopt
