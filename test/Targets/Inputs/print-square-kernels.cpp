#include "SquareKernels.cpp" // NOLINT(bugprone-suspicious-include)

#include <cstdio>

int main() { std::puts(dtopt::runtime::cuda::writeSquareKernels().c_str()); }
