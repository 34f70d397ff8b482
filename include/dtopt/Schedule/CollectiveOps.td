// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Collectives on buffers, and their futures. Included by Ops.td.

class Sched_CollectiveOp<string mnemonic>
    : Sched_Op<mnemonic, [Sched_CollectiveOpInterface]> {
  let results = (outs Sched_Future:$future);
}

def Sched_ReduceScatterVOp : Sched_CollectiveOp<"reduce_scatter_v"> {
  let summary = "Reduce-scatters in place: each segment is summed at its owner";
  let description = [{
    With `then`, each owner goes on to all-reduce its segments in that group. The
    rest of the buffer is undefined afterwards. The sums are computed in the type
    `wire`. `sizes` has the sizes of the two groups, and `even` says that each
    member owns one equal segment.
  }];
  let arguments = (ins Sched_Buffer:$buffer, Sched_Segments:$segments,
                       Sched_Group:$group, Optional<Sched_Group>:$co_owners,
                       TypeAttrOf<AnyFloat>:$wire,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>:$sizes,
                       UnitAttr:$even);
  let assemblyFormat = [{
    $buffer `by` $segments `in` $group (`then` $co_owners^)? attr-dict `:` type($buffer)
  }];
}

def Sched_AllGatherVOp : Sched_CollectiveOp<"all_gather_v"> {
  let summary = "All-gathers in place: every member gets each segment from its owner";
  let description = [{
    The bits are sent as whole elements of the type `wire`. `even` says that each
    member owns one equal segment.
  }];
  let arguments = (ins Sched_Buffer:$buffer, Sched_Segments:$segments,
                       Sched_Group:$group, TypeAttrOf<AnyFloat>:$wire, UnitAttr:$even);
  let assemblyFormat = "$buffer `by` $segments `in` $group attr-dict `:` type($buffer)";
}

def Sched_AllToAllVOp : Sched_CollectiveOp<"all_to_all_v"> {
  let summary = "An in-place all-to-all between equal shards and the layers' owners";
  let description = [{
    Gradients go to the owners of their layers, and parameters come from them. One
    all-to-all serves all buckets with the same `all_to_all` number. For
    gradients, the last of those buckets to reach this op starts it, and the
    others' `dtopt.wait_bucket` waits for it too. For parameters the first one
    starts it, so all must have been updated.
  }];
  let arguments = (ins Sched_Buffer:$buffer, Sched_Bucket:$bucket, Sched_Group:$group);
  let assemblyFormat = "$buffer `of` $bucket `in` $group attr-dict `:` type($buffer)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    BufferKind getKind();
  }];
}

def Sched_AllReduceOp : Sched_CollectiveOp<"all_reduce"> {
  let summary = "Sums a buffer over a group, in place";
  let arguments = (ins Sched_Buffer:$buffer, Sched_Group:$group);
  let assemblyFormat = "$buffer `in` $group attr-dict `:` type($buffer)";
}

class Sched_TwoBufferOp<string mnemonic> : Sched_CollectiveOp<mnemonic> {
  let arguments = (ins Sched_Buffer:$input, Sched_Buffer:$output, Sched_Group:$group);
  let assemblyFormat = [{
    $input `into` $output `in` $group attr-dict `:` type($input) `,` type($output)
  }];
}

def Sched_AllGatherOp : Sched_TwoBufferOp<"all_gather"> {
  let summary = "Concatenates all members' inputs";
}

def Sched_AllToAllOp : Sched_TwoBufferOp<"all_to_all"> {
  let summary = "Sends each member its equal share of the input";
}

def Sched_BarrierOp : Sched_CollectiveOp<"barrier"> {
  let summary = "Finishes when all members have reached it and see each other's writes";
  let arguments = (ins Sched_Group:$group);
  let assemblyFormat = "`in` $group attr-dict";
}

def Sched_AsyncOp : Sched_RegionOp<"async"> {
  let summary = "Runs its region on the device's communication stream";
  let description = [{ On a device without one, the region runs at once. }];
  let results = (outs Sched_Future:$future);
  let assemblyFormat = "attr-dict-with-keyword $region";
}

def Sched_WaitOp : Sched_Op<"wait"> {
  let summary = "Orders the device's later work after a future";
  let arguments = (ins Sched_Future:$future);
  let assemblyFormat = "$future attr-dict";
}

def Sched_KeepOp : Sched_Op<"keep"> {
  let summary = "Attaches a future to a bucket's buffer, for a later `dtopt.wait_bucket`";
  let arguments = (ins Sched_Future:$future, Sched_Bucket:$bucket,
                       Sched_BufferKind:$kind);
  let assemblyFormat = "$future `with` $bucket $kind attr-dict";
  let hasVerifier = 1;
}
