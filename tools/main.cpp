// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Every tool's entry point. The build names the function that does the work.

extern "C" int DTOPT_MAIN(int argc, char **argv);

int main(int argc, char **argv) { return DTOPT_MAIN(argc, argv); }
