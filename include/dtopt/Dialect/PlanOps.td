// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Buckets and the ops on them, in which passes record the plan. An op on a
// bucket does nothing on a rank that does not hold it. Included by Ops.td.

def Dtopt_SelectDeviceOp
    : Dtopt_Op<"select_device", [MemoryEffects<Dtopt_Communicates>]> {
  let summary = "Makes the rank's own device the current one (internal)";
  let arguments = (ins Dtopt_DeviceAttr:$device);
  let assemblyFormat = "qualified($device) attr-dict";
}

def Dtopt_BucketOp : Dtopt_DeclarationOp<"bucket"> {
  let summary = "Flat storage for parameters and their gradients (internal)";
  let description = [{
    One buffer of `size` elements holds the parameters, and one with the same
    layout holds their gradients.

    ```mlir
    dtopt.bucket @bucket0 size 384 [@b at 0, @a at 256]
        {sync = @dp, shard = @node, divisor = 8.0}
    ```

    Gradients are summed over `sync` and divided by `divisor`, the update is
    sharded over `shard`, and matrices are gathered over `slice_of`. Without
    `sync` or `shard`, that group is all holders of parameters that have no color.

    - The parameters agree in color, holders, optimizer and types.
    - Offsets are aligned, and the slots are disjoint, in order and in bounds.
    - For an elementwise rule, or with `all_to_all`, the size divides into equal
      aligned shards.
    - Buckets of one `cohort` get the same ops, so they can share a step counter.
    - With `all_to_all`, matrices are reduce-scattered and all-gathered in equal
      shards, and an all-to-all moves them between those shards and their owners.
      Buckets with the same number share that all-to-all.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, I64Attr:$size,
                       FlatSymbolRefArrayAttr:$params,
                       DenseI64ArrayAttr:$offsets,
                       OptionalAttr<I64Attr>:$cohort,
                       OptionalAttr<FlatSymbolRefAttr>:$sync,
                       OptionalAttr<FlatSymbolRefAttr>:$shard,
                       OptionalAttr<FlatSymbolRefAttr>:$slice_of,
                       F64Attr:$divisor, OptionalAttr<I64Attr>:$all_to_all);
  let assemblyFormat = [{
    $sym_name `size` $size custom<Slots>($params, $offsets) attr-dict
  }];
}

def Dtopt_ExpansionOp : Dtopt_Op<"expansion", [
    AttrSizedOperandSegments, MemoryEffects<Dtopt_ChangesGradients>]> {
  let summary = "Records the gradient op that the following bucket ops replace (internal)";
  let description = [{
    It does nothing at run time. [The audit](../audit.md) checks the bucket ops
    that follow it against the original op's name, targets and operands, and
    against the condition of a step whose branch has been flattened.

    ```mlir
    dtopt.expansion "step" of [@adam] if %finite with %lr : f32
    ```
  }];
  let arguments = (ins StrAttr:$written,
                       OptionalAttr<FlatSymbolRefArrayAttr>:$targets,
                       Variadic<AnyType>:$scalars, Optional<I1>:$condition);
  let assemblyFormat = [{
    $written (`of` $targets^)? (`if` $condition^)?
    (`with` $scalars^ `:` type($scalars))? attr-dict
  }];
}

def Dtopt_WaitBucketOp : Dtopt_Op<"wait_bucket", [Dtopt_UsesSymbols,
    MemoryEffects<Dtopt_ChangesGradients # Dtopt_ChangesParameters>]> {
  let summary = "Orders later work after a bucket's pending communication (internal)";
  let description = [{
    Gradients are in flight from `reduce_bucket` on, and parameters from
    `publish_bucket` on, until this op names them or the entry returns. It does
    nothing for a buffer that is not in flight. The runtime refuses to touch one
    that is.

    ```mlir
    dtopt.wait_bucket @bucket0 gradients parameters
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$bucket, UnitAttr:$gradients,
                       UnitAttr:$parameters);
  let assemblyFormat = [{
    $bucket (`gradients` $gradients^)? (`parameters` $parameters^)? attr-dict
  }];
}

def Dtopt_AddSquaresOp : Dtopt_Op<"add_squares", [
    Dtopt_UsesSymbols, MemoryEffects<Dtopt_ChangesGradients>]> {
  let summary = "Adds a bucket's squared gradients to the next norm (internal)";
  let description = [{
    Each part of a bucket has one owner in each `shard` instance. Within a `sync`
    instance, only the first `owners` of those add it.
  }];
  let arguments = (ins FlatSymbolRefAttr:$bucket, I64Attr:$owners);
  let assemblyFormat = "$bucket `owners` $owners attr-dict";
}

class Dtopt_BucketOpBase<string mnemonic, string verb, list<MemoryEffect> effects>
    : Dtopt_GradientOp<mnemonic, "GradientVerb::" # verb #
        ", getBucketAttr(), getOperation()->getOperands()", effects> {
  let arguments = (ins FlatSymbolRefAttr:$bucket);
  let assemblyFormat = "$bucket attr-dict";
}

def Dtopt_ReduceBucketOp : Dtopt_BucketOpBase<"reduce_bucket", "Sync",
    Dtopt_ChangesGradients # Dtopt_Communicates> {
  let summary = "Reduce-scatters a bucket's gradients to their owners (internal)";
  let description = [{
    It reduce-scatters in place over `shard`, then all-reduces each part among its
    owners in the `sync` instance. The division is deferred: 1/`divisor` becomes
    the bucket's pending factor.
  }];
}

def Dtopt_ScaleBucketOp
    : Dtopt_BucketOpBase<"scale_bucket", "Scale", Dtopt_ChangesGradients> {
  let summary = "Scales a bucket's gradients (internal)";
  let description = [{
    For synced gradients it changes only the pending factor, which the norm and
    the update apply as they read.
  }];
  let arguments = (ins FlatSymbolRefAttr:$bucket, AnyFloat:$factor);
  let assemblyFormat = "$bucket `by` $factor attr-dict `:` type($factor)";
}

def Dtopt_UpdateBucketOp : Dtopt_BucketOpBase<"update_bucket", "Step",
    [MemRead<Dtopt_Gradients>] # Dtopt_ChangesParameters # Dtopt_Communicates> {
  let summary = "Updates the part of a bucket that this rank owns (internal)";
  let description = [{
    The learning rate has the bucket's compute type. The owners of a sliced
    matrix gather its direction over `slice_of`. If the condition is false,
    that still happens, but nothing changes and no step is counted.
  }];
  let arguments = (ins FlatSymbolRefAttr:$bucket, AnyTypeOf<[F32, F64]>:$rate,
                       Optional<I1>:$condition);
  let assemblyFormat = [{
    $bucket (`if` $condition^)? `lr` $rate attr-dict `:` type($rate)
  }];
}

def Dtopt_PublishBucketOp : Dtopt_BucketOpBase<"publish_bucket", "GatherParams",
    Dtopt_ChangesParameters # Dtopt_Communicates> {
  let summary = "All-gathers a bucket's updated parameters over `shard` (internal)";
}

def Dtopt_ZeroBucketOp
    : Dtopt_BucketOpBase<"zero_bucket", "Zero", [MemWrite<Dtopt_Gradients>]> {
  let summary = "Zeroes a bucket's gradients, which are then local again (internal)";
}

def Dtopt_BucketNormOp : Dtopt_GradientOp<"bucket_norm",
    "GradientVerb::Norm, getBucketsAttr()",
    [MemRead<Dtopt_Gradients>] # Dtopt_Communicates> {
  let summary = "The L2 norm of buckets' gradients over the mesh (internal)";
  let description = [{
    It all-reduces over the mesh what `add_squares` has added since the last norm.
    `buckets` names those buckets, for the verifier.
  }];
  let arguments = (ins FlatSymbolRefArrayAttr:$buckets);
  let results = (outs AnyFloat:$norm);
  let assemblyFormat = "$buckets attr-dict `:` type($norm)";
}
