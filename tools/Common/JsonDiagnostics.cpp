// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Splits an MLIR diagnostic into its ID, message, location and notes.

#include "JsonDiagnostics.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
namespace json = llvm::json;

namespace dtopt {

constexpr int kFormatVersion = 1;

static json::Value text(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

static StringRef nameOf(DiagnosticSeverity severity) {
  switch (severity) {
  case DiagnosticSeverity::Note:
    return "note";
  case DiagnosticSeverity::Warning:
    return "warning";
  case DiagnosticSeverity::Error:
    return "error";
  case DiagnosticSeverity::Remark:
    return "remark";
  }
  llvm_unreachable("every severity has a name");
}

static json::Value describe(Location location) {
  auto place = location->findInstanceOf<FileLineColRange>();
  if (!place)
    return nullptr;
  return json::Object{{"file", text(place.getFilename())},
                      {"line", place.getStartLine()},
                      {"column", place.getStartColumn()}};
}

static json::Object describe(DiagnosticSeverity severity, StringRef message,
                             Location location) {
  json::Value id = nullptr;
  if (auto [name, rest] = message.split("] ");
      !rest.empty() && name.consume_front("[") && !name.contains(' ')) {
    id = text(name);
    message = rest;
  }
  return json::Object{{"severity", nameOf(severity)},
                      {"rule", std::move(id)},
                      {"message", text(message)},
                      {"location", describe(location)}};
}

static json::Object describe(const Diagnostic &diagnostic) {
  return describe(diagnostic.getSeverity(), diagnostic.str(),
                  diagnostic.getLocation());
}

void writeAsJson(const Diagnostic &diagnostic, raw_ostream &out) {
  json::Array notes;
  for (auto call = diagnostic.getLocation()->findInstanceOf<CallSiteLoc>();
       call; call = call.getCaller()->findInstanceOf<CallSiteLoc>())
    notes.push_back(
        describe(DiagnosticSeverity::Note, "called from", call.getCaller()));
  for (const Diagnostic &note : diagnostic.getNotes())
    notes.push_back(describe(note));
  json::Object object = describe(diagnostic);
  object["version"] = kFormatVersion;
  object["notes"] = std::move(notes);
  out << llvm::formatv("{0}\n", json::Value(std::move(object))).str();
}

} // namespace dtopt
