// Reads a module's directives and has its instructions decoded.

#ifndef DTOPT_TEST_STANDINS_PTX_PARSER_H
#define DTOPT_TEST_STANDINS_PTX_PARSER_H

#include "Program.h"

namespace dtopt::ptx {

std::vector<Program> parseModule(std::string_view text);

} // namespace dtopt::ptx

#endif // DTOPT_TEST_STANDINS_PTX_PARSER_H
