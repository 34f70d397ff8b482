// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Options that a pass shares with the pipeline.

#ifndef DTOPT_TRANSFORMS_OPTIONS_TD
#define DTOPT_TRANSFORMS_OPTIONS_TD

include "mlir/Pass/PassBase.td"

// Each of `values` has an enumerator, its spelling and its help. A new enum is
// also listed in Options.h.
class Dtopt_EnumOption<string name, string flag, string enum, string initial,
                       string help, list<list<string>> values>
    : Option<name, flag, "::dtopt::" # enum, "::dtopt::" # enum # "::" # initial,
        help, "::llvm::cl::values(" # !interleave(!foreach(value, values,
            "clEnumValN(::dtopt::" # enum # "::" # value[0] # ", \"" # value[1]
            # "\", \"" # value[2] # "\")"), ", ") # ")">;

def Dtopt_ModuleTargetOption : Dtopt_EnumOption<"target", "target", "TargetKind",
    "OfModule",
    "cpu, cuda, xpu or xpu-legacy; by default the module's, or else cpu", [
  ["OfModule", "", "that of earlier passes, or else cpu"],
  ["Cpu", "cpu", "processors, with MPI or the host's collectives"],
  ["Cuda", "cuda", "NVIDIA GPUs, with NCCL"],
  ["Xpu", "xpu", "XPUs, with BKCL"],
  ["XpuLegacy", "xpu-legacy", "XPUs whose BKCL has fewer types"]]>;
def Dtopt_PartitionOption : Dtopt_EnumOption<"partition", "partition",
    "PartitionKind", "Cost",
    "What Muon's owners are balanced by: cost (default) or size", [
  ["Cost", "cost", "the planner's estimate of their work"],
  ["Size", "size", "their parameters' elements"]]>;
def Dtopt_NewtonSchulzOption : Dtopt_EnumOption<"newtonSchulz", "newton-schulz",
    "IterationForm", "Auto",
    "The form of Muon's iteration: auto (default; by cost), plain or gram", [
  ["Auto", "auto", "the cheaper for each matrix"],
  ["Plain", "plain", "on the matrix"],
  ["Gram", "gram", "on its Gram matrix"]]>;
def Dtopt_CutMatricesOption : Option<"cutMatrices", "cut-matrices", "bool",
    "true", "Let several ranks share one matrix's Newton-Schulz iteration, where it pays">;
def Dtopt_MemoryCapOption : Option<"memoryCapMb", "memory-cap-mb",
    "::dtopt::Mebibytes", "", "The most MiB that the plan may take on a rank">;
def Dtopt_CommBufferOption : Option<"commBufferMb", "comm-buffer-mb",
    "::dtopt::Mebibytes", "",
    "MiB of gradients in a bucket, or at most in a staging buffer; 0 turns "
    "fusion off. The default is the target's: 64 on cpu, 256 on the others">;
def Dtopt_OverlapParamsOption : Option<"overlapParams", "overlap-params", "bool",
    "false", "All-gather updated parameters in the order in which a forward pass "
    "reads them, for a host that waits for them one by one">;
def Dtopt_SharedMemoryOption : Option<"sharedMemory", "shared-memory", "bool",
    "true", "Let the CPU ranks of a node access each other's buckets in shared memory">;
def Dtopt_AllowUnprovenOption : Option<"allowUnproven", "allow-unproven", "bool",
    "false", "Make [unproven] a warning">;
def Dtopt_RanksOption : Option<"ranks", "ranks", "unsigned", "0",
    "The world size, for other dialects' communication in a module that does "
    "not state it">;
def Dtopt_AllowLaunchOrderOption : Option<"allowLaunchOrder",
    "allow-launch-order", "bool", "false",
    "Make [launch-order] a warning on cuda">;

#endif // DTOPT_TRANSFORMS_OPTIONS_TD
