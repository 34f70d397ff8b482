// Communication between buffers. Included by Ops.td.

class Sched_CollectiveOp<string mnemonic>
    : Sched_Op<mnemonic, [Sched_CollectiveOpInterface]> {
  let results = (outs Sched_Future:$future);
}

def Sched_ReduceScatterVOp : Sched_CollectiveOp<"reduce_scatter_v"> {
  let summary = "Sums each segment at its owner, in place";
  let description = [{
    With `then`, each owner goes on to all-reduce its segments in that group. The
    rest of the buffer may hold anything afterwards. The sums are made in the type
    `wire`. `sizes` has those of the two groups, and `even` says that each member
    owns one equal segment.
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
  let summary = "Gives every member each segment from its owner, in place";
  let description = [{
    The bits are sent as whole elements of the type `wire`. `even` says that each
    member owns one equal segment.
  }];
  let arguments = (ins Sched_Buffer:$buffer, Sched_Segments:$segments,
                       Sched_Group:$group, TypeAttrOf<AnyFloat>:$wire, UnitAttr:$even);
  let assemblyFormat = "$buffer `by` $segments `in` $group attr-dict `:` type($buffer)";
}

def Sched_AllToAllVOp : Sched_CollectiveOp<"all_to_all_v"> {
  let summary = "Moves elements between equal segments and their owners, in place";
  let description = [{
    Gradients go to the owners of their layers, and parameters come from them. One
    exchange serves all buckets with the same `all_to_all`. For gradients the last of
    them to come here makes it, and the others' `dtopt.wait_bucket` waits for that too.
    For parameters the first makes it, so all must have been updated.
  }];
  let arguments = (ins Sched_Buffer:$buffer, Sched_Bucket:$bucket, Sched_Group:$group);
  let assemblyFormat = "$buffer `of` $bucket `in` $group attr-dict `:` type($buffer)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    BufferKind getKind();
  }];
}

def Sched_AllReduceOp : Sched_CollectiveOp<"all_reduce"> {
  let summary = "Sums a buffer in place";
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
  let summary = "Puts all members' inputs one after another";
}

def Sched_AllToAllOp : Sched_TwoBufferOp<"all_to_all"> {
  let summary = "Sends each member its equal share of the input";
}

def Sched_BarrierOp : Sched_CollectiveOp<"barrier"> {
  let summary = "Ends when all members have started it and see each other's writes";
  let arguments = (ins Sched_Group:$group);
  let assemblyFormat = "`in` $group attr-dict";
}

def Sched_AsyncOp : Sched_RegionOp<"async"> {
  let summary = "Runs its region on the device's queue for communication";
  let description = [{ Without such a queue, the region runs at once. }];
  let results = (outs Sched_Future:$future);
  let assemblyFormat = "attr-dict-with-keyword $region";
}

def Sched_WaitOp : Sched_Op<"wait"> {
  let summary = "Puts the device's later work after a future's end";
  let arguments = (ins Sched_Future:$future);
  let assemblyFormat = "$future attr-dict";
}

def Sched_KeepOp : Sched_Op<"keep"> {
  let summary = "Leaves a future with a buffer, for `dtopt.wait_bucket`";
  let arguments = (ins Sched_Future:$future, Sched_Bucket:$bucket,
                       Sched_BufferKind:$kind);
  let assemblyFormat = "$future `with` $bucket $kind attr-dict";
  let hasVerifier = 1;
}
