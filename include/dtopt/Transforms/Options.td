// Options that a pass shares with the pipeline.

#ifndef DTOPT_TRANSFORMS_OPTIONS_TD
#define DTOPT_TRANSFORMS_OPTIONS_TD

include "mlir/Pass/PassBase.td"

def Dtopt_TargetOption : Option<"target", "target", "std::string", [{"cpu"}],
    "cpu (default), cuda, xpu or xpu-legacy">;
def Dtopt_PartitionOption : Option<"partition", "partition", "std::string",
    [{"cost"}], "What Muon's owners are balanced by: cost (default) or size">;
def Dtopt_NewtonSchulzOption : Option<"newtonSchulz", "newton-schulz",
    "std::string", [{"auto"}],
    "The form of Muon's iteration: auto (default; by cost), plain or gram">;
def Dtopt_CutMatricesOption : Option<"cutMatrices", "cut-matrices", "bool",
    "true", "Let several ranks iterate one matrix between them, where it pays">;
def Dtopt_MemoryCapOption : Option<"memoryCapMb", "memory-cap-mb",
    "std::string", "", "The most MiB that the plan may take on a rank">;
def Dtopt_CommBufferOption : Option<"commBufferMb", "comm-buffer-mb",
    "std::string", "",
    "MiB of gradients in a bucket; 0 turns fusion off. The default is the "
    "target's: 64 on cpu, 256 on the others">;
def Dtopt_SharedMemoryOption : Option<"sharedMemory", "shared-memory", "bool",
    "true", "Let the CPU ranks of a node work in each other's buckets">;
def Dtopt_AllowUnprovenOption : Option<"allowUnproven", "allow-unproven", "bool",
    "false", "Make [unproven] a warning">;
def Dtopt_AllowLaunchOrderOption : Option<"allowLaunchOrder",
    "allow-launch-order", "bool", "false",
    "Make [launch-order] a warning on cuda">;

#endif // DTOPT_TRANSFORMS_OPTIONS_TD
