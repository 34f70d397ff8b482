// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Prints a library's setup function, sizes and entry signatures as C.

#include "dtopt/Target/Header.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Support/Identifier.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace dtopt {

std::string aliasFor(StringRef name) {
  return "dtopt_module_" + toIdentifier(name);
}

/// Users' text, such that it can neither end a comment nor a line.
static std::string inComment(StringRef text) {
  std::string safe;
  for (char letter : text)
    if (llvm::isPrint(letter) && letter != '*' && letter != '?')
      safe += letter;
    else
      safe += "\\" + llvm::toHex(StringRef(&letter, 1));
  return safe;
}

static void describeValue(const Target &target, const Twine &name, Type type,
                          StringAttr uniform, raw_ostream &out) {
  out << " *   " << name << ": " << inComment(printToString(type)) << ", in "
      << (target.isPassedOnDevice(type) ? "device" : "host") << " memory";
  if (uniform)
    out << ", uniform as " << inComment(printToString(uniform));
  out << "\n";
}

static void describeEntry(const Target &target, StringRef program, Entry entry,
                          raw_ostream &out) {
  FunctionOpInterface function = entry.function;
  out << " *\n * Program "
      << inComment(
             printToString(StringAttr::get(function.getContext(), program)))
      << " on " << inComment(printToString(function->getAttr(attr::kRanks)))
      << "\n";
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    describeValue(target, "arguments[" + Twine(index) + "]", type,
                  function.getArgAttrOfType<StringAttr>(index, attr::kUniform),
                  out);
  for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
    describeValue(target, "results[" + Twine(index) + "]", type, nullptr, out);
}

void writeHeader(const ModuleInfo &moduleInfo, const Target &target,
                 StringRef name, raw_ostream &out) {
  std::string macro = StringRef(aliasFor(name)).upper();
  out << kHeaderStart << " for target=" << target.name << ".\n";
  for (const auto &[program, entries] : moduleInfo.programs)
    for (const Entry &entry : entries)
      describeEntry(target, program, entry, out);
  out << " */\n\n"
      << "#ifndef " << macro << "_H\n#define " << macro << "_H\n\n"
      << "#include \"dtopt-c/Runtime.h\"\n\n"
      << "#define " << macro << "_RANKS " << moduleInfo.mesh.worldSize() << "\n"
      << "#define " << macro << "_PARAMS " << moduleInfo.params.size() << "\n"
      << "#define " << macro << "_FOR_"
      << stringifyDeviceKind(target.device).upper() << " 1\n\n"
      << "/* Pass this to dtopt_job_create. */\n"
      << "DTOPT_API void " << aliasFor(name) << "(void);\n\n"
      << "#endif\n";
}

} // namespace dtopt
