// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Writes the compiler's output files, so that none is left half written.

#ifndef DTOPT_SUPPORT_OUTPUTFILE_H
#define DTOPT_SUPPORT_OUTPUTFILE_H

#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

namespace dtopt {

/// Replaces a regular file atomically. A pipe, device or link is written
/// through, since renaming over it would destroy it.
inline llvm::Error
writeFile(llvm::StringRef path,
          llvm::function_ref<void(llvm::raw_ostream &)> write) {
  namespace fs = llvm::sys::fs;
  fs::file_type type = fs::get_file_type(path, /*Follow=*/false);
  if (type == fs::file_type::regular_file ||
      type == fs::file_type::file_not_found ||
      type == fs::file_type::status_error)
    return llvm::writeToOutput(path, [&](llvm::raw_ostream &out) {
      write(out);
      // Otherwise LLVM would put a truncated file in place and then abort.
      out.flush();
      auto &file = static_cast<llvm::raw_fd_ostream &>(out);
      std::error_code problem = file.error();
      file.clear_error();
      return llvm::errorCodeToError(problem);
    });
  std::error_code problem;
  llvm::raw_fd_ostream out(path, problem);
  if (!problem) {
    write(out);
    out.close();
    problem = out.error();
    out.clear_error();
  }
  return llvm::errorCodeToError(problem);
}

} // namespace dtopt

#endif // DTOPT_SUPPORT_OUTPUTFILE_H
