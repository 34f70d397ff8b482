#include "CudaRank.h"

using namespace dtopt::standin::test;

int main(int argc, char **argv) {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  Scenarios<CudaRank> scenarios = driverScenarios();
  scenarios.merge(libraryScenarios());
  return runScenario(argc, argv, scenarios, id);
}
