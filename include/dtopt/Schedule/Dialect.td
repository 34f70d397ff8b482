// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The schedule's dialect, its enums and its types.

#ifndef DTOPT_SCHEDULE_DIALECT_TD
#define DTOPT_SCHEDULE_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Dtsched_Dialect : Dialect {
  let name = "dtsched";
  let cppNamespace = "::dtopt::sched";
  let summary = "The collectives, GEMMs and kernels that implement each bucket op";
  let description = [{
    A *routine* is a `func.func` that takes a bucket. In it each collective, GEMM
    and kernel launch is an op. [The schedule](../schedule.md) explains how they fit
    together. Only passes create these ops, and they may change in any release.
  }];
  let useDefaultTypePrinterParser = 1;
}

class Sched_Op<string mnemonic, list<Trait> traits = []>
    : Op<Dtsched_Dialect, mnemonic, traits>;

class Sched_Enum<string name, string summary, list<string> cases>
    : I32EnumAttr<name, summary, !foreach(index, !range(cases),
          I32EnumAttrCase<snakeCaseToCamelCase<cases[index]>.ret, index,
                          cases[index]>)> {
  let cppNamespace = "::dtopt::sched";
}

// dtopt-c/Module.h gives these four enums the same numbers.
def Sched_BufferKind : Sched_Enum<"BufferKind", "buffer of a bucket",
    ["parameters", "gradients", "master", "state", "small_state", "settings",
     "factor", "next_factor", "rescale", "terms", "norm_parts", "norm",
     "rate_factor"]>;
def Sched_GroupKind : Sched_Enum<"GroupKind", "group of a bucket",
    ["shard", "co_owners", "node", "across_nodes", "mesh"]>;
def Sched_Flag : Sched_Enum<"Flag", "flag of a bucket",
    ["synced", "begun", "scaled", "cleared", "shares_memory", "one_node"]>;
def Sched_Team : Sched_Enum<"Team", "ranks that share a layer",
    ["none", "owners", "slices"]>;

def Sched_PartsKind : Sched_Enum<"PartsKind", "parts of a bucket",
    ["owned", "written"]>;
def Sched_Property : Sched_Enum<"Property", "number of a bucket",
    ["size", "piece_bytes", "divisor"]>;
def Sched_Symmetry : Sched_Enum<"Symmetry", "symmetry of a product",
    ["operands", "result"]>;
def Sched_Domain : Sched_Enum<"Domain", "what a kernel goes over",
    ["once", "flat", "tiled", "dense"]>;
def Sched_Combiner : Sched_Enum<"Combiner", "combiner",
    ["sum", "sum_squares", "min", "max"]>;
// In the order of the fields of dtopt_numbering.
def Sched_Fact : Sched_Enum<"Fact", "fact about a parameter",
    ["key", "origin", "run", "gap", "inner_run", "inner_gap",
     "first_factor", "factor_stride", "factor_count"]>;
def Sched_Access : Sched_Enum<"Access", "way to find an element",
    ["bucket", "host_param", "host_gradient", "state", "local", "diagonal", "uniform",
     "whole", "row", "column", "matrix",
     "kept_whole", "kept_row", "kept_column", "kept_matrix"]>;

class Sched_Type<string name, string keyword, string text>
    : TypeDef<Dtsched_Dialect, name> {
  let mnemonic = keyword;
  let summary = text;
}

def Sched_Bucket : Sched_Type<"Bucket", "bucket", "A bucket that this rank holds">;
def Sched_Group : Sched_Type<"Group", "group", "A process group that includes this rank">;
def Sched_Future : Sched_Type<"Future", "future", "Communication in flight">;
def Sched_Parts : Sched_Type<"Parts", "parts",
    "Ranges of a bucket that this rank owns, with the offsets of their state">;
def Sched_Segments : Sched_Type<"Segments", "segments",
    "Ranges of a bucket, each with its owner's position in a group">;
def Sched_Neighbours : Sched_Type<"Neighbours", "neighbours",
    "The ranks whose parameters and gradients this rank maps as shared memory">;

def Sched_Element : Sched_Type<"Element", "element",
                               "The element of a buffer that a kernel is at"> {
  let description = [{
    A kernel is at row i and column j of matrix m, which has H rows and W columns.
    That is block b of a part.

    | Access | The element |
    |---|---|
    | `bucket`, `state` | Its index in the part, after the part's offset of that kind |
    | `host_param`, `host_gradient` | Its index in the part, after the address that the host has given for that |
    | `local` | Its index in the tile, among what this rank has of the batch |
    | `whole` | (m·H + i)·W + j |
    | `row`, `column`, `matrix` | m·H + i, m·W + j, and m |
    | `kept_whole`, ... | The same with b for m, after the part's offset in the small state |
    | `diagonal` | (m·H + i)·H + i |
    | `uniform` | The load or store gives the index. The buffer is in program memory. |
  }];
  let parameters = (ins "::mlir::Type":$elementType,
                        EnumParameter<Sched_Access>:$access);
  let assemblyFormat = "`<` $elementType `,` $access `>`";
}

def Sched_Buffer : MemRefOf<[AnyFloat, I1, I16]>;
def Sched_Matrices : MemRefRankOf<[AnyFloat], [4]>;

#endif // DTOPT_SCHEDULE_DIALECT_TD
