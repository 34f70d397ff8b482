// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A routine's access to its bucket's buffers, groups and flags, and its loops.
// Included by Ops.td.

def Sched_LayoutOp : Sched_Op<"layout", [Symbol]> {
  let summary = "How the layers of some parameters are divided and batched";
  let description = [{
    A layer has up to `elements` elements on each holder. `owners` consecutive
    positions own `share` of them each, and the last one the rest. Up to `at_once`
    layers form a batch, and each takes `scratch` bytes.

    The members of a team, and `spread` co-owners, may divide the layers'
    Newton-Schulz iterations among them. A *round* is as many layers as give each
    of them one.

    Each owner keeps `small` elements for those of a layer's states that do not
    have the weight's shape. For each state, `state_offsets` has its offset among
    those elements, or -1, and `state_shapes` has its shape in a checkpoint.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$elements,
                       ConfinedAttr<I64Attr, [IntPositive]>:$owners,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$share,
                       Sched_Team:$team,
                       ConfinedAttr<I64Attr, [IntPositive]>:$at_once,
                       ConfinedAttr<I64Attr, [IntPositive]>:$round,
                       ConfinedAttr<I64Attr, [IntPositive]>:$spread,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$scratch,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$small,
                       DenseI64ArrayAttr:$state_offsets,
                       TypedArrayAttrBase<DenseI64ArrayAttr, "shapes">:$state_shapes);
  let assemblyFormat = "$sym_name `team` $team attr-dict";
}

def Sched_BufferOp : Sched_Op<"buffer", [MemoryEffects<[MemRead]>]> {
  let summary = "A buffer of the bucket";
  let description = [{
    | Buffer | Holds |
    |---|---|
    | `parameters`, `gradients` | The whole bucket. In the host's storage, `parameters` is the staging buffer of `for_each_piece`. |
    | `master`, `state` with an index, `small_state` | What this rank owns |
    | `settings`, `rate_factor` | In `for_each_counter`: the settings of the counter's parameters, and what their rate is multiplied by |
    | `factor` | What synced gradients are multiplied by: 1, or if they are `scaled`, `next_factor` |
    | `rescale` | The factors that `dtopt.rescale` has given its parameters |
    | `terms` | The receive buffer of an [exact sum](passes.md#-dtopt-expand-exact-sums) |
    | `norm_parts`, `norm` | The partial sums of the next norm's squares, and their total |
  }];
  let arguments = (ins Sched_Bucket:$bucket, Sched_BufferKind:$kind,
                       OptionalAttr<I64Attr>:$index);
  let results = (outs Sched_Buffer:$buffer);
  let assemblyFormat = "$bucket $kind ($index^)? attr-dict `:` type($buffer)";
}

def Sched_ScratchOp : Sched_Op<"scratch", [Pure]> {
  let summary = "Scratch memory, with one entry for each layer or round of a batch";
  let description = [{
    If the batch's rounds have room for n layers, it starts at byte n·`offset`.
  }];
  let arguments = (ins Sched_Parts:$parts,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$offset);
  let results = (outs Sched_Buffer:$buffer);
  let assemblyFormat = "$parts `at` $offset attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Sched_SliceOp : Sched_Op<"slice", [Pure]> {
  let summary = "Some consecutive elements of a buffer";
  let arguments = (ins Sched_Buffer:$source, Index:$first, Index:$count);
  let results = (outs MemRefRankOf<[AnyFloat], [1]>:$buffer);
  let assemblyFormat = [{
    $source `[` $first `,` $count `]` attr-dict `:` type($source) `to` type($buffer)
  }];
}

def Sched_GroupOp : Sched_Op<"group", [Pure]> {
  let summary = "One of the bucket's process groups";
  let description = [{
    `node` is the members of `shard` that share memory with this rank, and
    `across_nodes` has one member from each node. Without shared memory, `node` is
    this rank alone and `across_nodes` is `shard`.
  }];
  let arguments = (ins Sched_Bucket:$bucket, Sched_GroupKind:$kind);
  let results = (outs Sched_Group:$group);
  let assemblyFormat = "$bucket $kind attr-dict";
}

def Sched_PositionOp : Sched_Op<"position", [Pure]> {
  let summary = "This rank's position in a group";
  let arguments = (ins Sched_Group:$group);
  let results = (outs Index:$position);
  let assemblyFormat = "`in` $group attr-dict";
}

def Sched_PartsOp : Sched_Op<"parts", [MemoryEffects<[MemRead]>]> {
  let summary = "What this rank owns of the bucket, or of the parameter just written";
  let arguments = (ins Sched_Bucket:$bucket, Sched_PartsKind:$kind);
  let results = (outs Sched_Parts:$parts);
  let assemblyFormat = "$bucket $kind attr-dict";
}

def Sched_RoundsOp : Sched_Op<"rounds", [Pure]> {
  let summary = "One part for each round of a batch, backed only by scratch memory";
  let arguments = (ins Sched_Parts:$parts);
  let results = (outs Sched_Parts:$rounds);
  let assemblyFormat = "$parts attr-dict";
  let hasVerifier = 1;
}

def Sched_SpreadOp : Sched_Op<"spread", [Pure]> {
  let summary = "The co-owners that divide a batch's rounds with this rank";
  let arguments = (ins Sched_Parts:$parts);
  let results = (outs Sched_Group:$group);
  let assemblyFormat = "$parts attr-dict";
  let hasVerifier = 1;
}

def Sched_CountOp : Sched_Op<"count", [Pure]> {
  let summary = "How many parts, or layers of a batch, there are";
  let arguments = (ins Sched_Parts:$parts);
  let results = (outs Index:$count);
  let assemblyFormat = "$parts attr-dict";
}

def Sched_SegmentsOp : Sched_Op<"segments", [SameVariadicOperandSize]> {
  let summary = "The ranges of the bucket that the members of a group own";
  let description = [{
    The group is `shard` or `across_nodes`. For a bucket with `all_to_all` the
    ranges are its equal shards, whoever owns the layers. With `within`, it gives
    up to `count` elements of each range from its `first` on, and the result is
    valid until the next such op.
  }];
  let arguments = (ins Sched_Bucket:$bucket, Sched_GroupKind:$kind,
                       Optional<Index>:$first, Optional<Index>:$count);
  let results = (outs Sched_Segments:$segments);
  let assemblyFormat = "$bucket $kind (`within` $first^ `,` $count)? attr-dict";
}

def Sched_NeighboursOp : Sched_Op<"neighbours", [Pure]> {
  let summary = "The other members of `node`";
  let arguments = (ins Sched_Bucket:$bucket);
  let results = (outs Sched_Neighbours:$neighbours);
  let assemblyFormat = "$bucket attr-dict";
}

def Sched_QueryOp : Sched_Op<"query", [Pure]> {
  let summary = "A number that all replicas of the bucket agree on";
  let description = [{
    `size` is the bucket's number of elements, and `piece_bytes` the size of the
    pieces in which the communicator wants a bucket sent. Both are indices.
    `divisor` is an `f64`.
  }];
  let arguments = (ins Sched_Bucket:$bucket, Sched_Property:$what);
  let results = (outs AnyTypeOf<[Index, F64]>:$value);
  let assemblyFormat = "$bucket $what attr-dict `:` type($value)";
  let hasVerifier = 1;
}

def Sched_FlagOp : Sched_Op<"flag", [MemoryEffects<[MemRead]>]> {
  let summary = "A run-time flag that chooses among a routine's variants";
  let description = [{
    | Flag | Set |
    |---|---|
    | `shares_memory`, `one_node` | For the whole job: the first if `node` has other members, the second if it has all of `shard` |
    | `synced` | From a sync on |
    | `begun` | By a routine that has started the reduce-scatter ahead of the sync |
    | `scaled`, `cleared` | By a routine that has recorded a factor, or that has already zeroed the gradients |

    The last four are reset when the gradients are zeroed.
  }];
  let arguments = (ins Sched_Bucket:$bucket, Sched_Flag:$flag);
  let results = (outs I1:$value);
  let assemblyFormat = "$bucket $flag attr-dict";
}

def Sched_SetFlagOp : Sched_Op<"set_flag", [MemoryEffects<[MemWrite]>]> {
  let summary = "Sets a flag";
  let arguments = (ins Sched_Bucket:$bucket, Sched_Flag:$flag);
  let assemblyFormat = "$bucket $flag attr-dict";
}

def Sched_TakeTurnOp : Sched_Op<"take_turn"> {
  let summary = "Whether this bucket is the first of its cohort to reach this op";
  let description = [{
    A cohort's buckets share their factor and step counters, so only one changes those.
  }];
  let arguments = (ins Sched_Bucket:$bucket);
  let results = (outs I1:$isFirst);
  let assemblyFormat = "$bucket attr-dict";
}

class Sched_RegionOp<string mnemonic, list<Trait> traits = []>
    : Sched_Op<mnemonic, traits # [NoTerminator, SingleBlock]> {
  let regions = (region SizedRegion<1>:$region);
  let hasVerifier = 1;
}

def Sched_ForEachBatchOp : Sched_RegionOp<"for_each_batch", [
    SameVariadicOperandSize, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Loops over the batches of parts that this rank updates";
  let description = [{
    A batch is a set of parts that share a step counter. The region's arguments
    are the parts, that counter, and their team. With a layout, the parts are
    layers of it. Batches that skip this step are left out; with `idle`, the op
    visits only those. `within` limits it to a range of the bucket's elements.

    Batches are ordered by their first owner, then by their counter, then by their
    offset in the bucket, so overlapping teams reach them in the same order. Only
    the team and the batch's `spread` may communicate in the region.
  }];
  let arguments = (ins Sched_Bucket:$bucket, OptionalAttr<FlatSymbolRefAttr>:$layout,
                       UnitAttr:$idle, Optional<Index>:$first, Optional<Index>:$count);
  let assemblyFormat = [{
    $bucket (`of` $layout^)? (`idle` $idle^)? (`within` $first^ `,` $count)?
    attr-dict-with-keyword $region
  }];
  let extraClassDeclaration = [{
    ::mlir::Value getParts() { return getRegion().getArgument(0); }
    ::mlir::Value getCounter() { return getRegion().getArgument(1); }
    ::mlir::Value getTeam() { return getRegion().getArgument(2); }
    /// Whether the group is the batch's team, or its dtsched.spread.
    bool isOfBatch(::mlir::Value group);
  }];
}

def Sched_ForEachCounterOp : Sched_RegionOp<"for_each_counter"> {
  let summary = "Loops over the cohort's step counters, except those that skip this step";
  let description = [{
    A step counter is an array of `f64` in program memory: the step count,
    followed by the step's scalars. Its parameters have taken the same steps, and
    have the same settings and learning rate.
  }];
  let arguments = (ins Sched_Bucket:$bucket);
  let assemblyFormat = "$bucket attr-dict-with-keyword $region";
}

def Sched_ForEachPieceOp : Sched_RegionOp<"for_each_piece"> {
  let summary = "Loops over the pieces in which the host's storage is all-gathered";
  let description = [{
    A piece has the same fraction of what each member of `shard` owns, and all
    members have the same pieces: at least one. The region's arguments are this
    rank's parts of the piece, and the other owners' parts. A kernel finds their
    elements in the host's storage by `host_param`, and in the staging buffer by
    `bucket`. The bucket's segments are the owners' ranges of that buffer.
  }];
  let arguments = (ins Sched_Bucket:$bucket);
  let assemblyFormat = "$bucket attr-dict-with-keyword $region";
  let extraClassDeclaration = [{
    ::mlir::Value getSent() { return getRegion().getArgument(0); }
    ::mlir::Value getReceived() { return getRegion().getArgument(1); }
  }];
}

def Sched_ForEachSegmentOp : Sched_RegionOp<"for_each_segment"> {
  let summary = "Loops over segments, with each one's offset, element count and owner";
  let arguments = (ins Sched_Segments:$segments);
  let assemblyFormat = "$segments attr-dict-with-keyword $region";
}
