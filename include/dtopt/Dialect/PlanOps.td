// What passes write their decisions in. Included by Ops.td. An op on a bucket
// does nothing on a rank that does not hold it.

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

    Gradients are summed over `sync` and divided by `divisor`, the work is divided
    over `shard`, and matrices are gathered over `slice_of`. Without `sync` or
    `shard`, that group is all holders of parameters that have no color.

    - The parameters agree in color, holders, optimizer and types.
    - Offsets are aligned, and the slots are disjoint, in order and in bounds.
    - For an elementwise rule, or with `all_to_all`, the size divides into equal
      aligned shards.
    - Buckets of one `cohort` get the same ops, so they can share a step count.
    - With `all_to_all`, matrices are summed and gathered in equal shards. Buckets
      with the same number there share the all-to-alls between those and the owners.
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
  let summary = "Records the written op that the next bucket ops stand for (internal)";
  let description = [{
    It does nothing. [The audit](../audit.md) holds the bucket ops that follow it
    to the op's name, targets and operands, and to the condition of a step whose
    branch has been flattened.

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
  let summary = "Puts later work after the travel of a bucket's buffers (internal)";
  let description = [{
    Gradients travel from `reduce_bucket` on, and parameters from `publish_bucket`
    on, until this op names them or the entry returns. It does nothing for a
    buffer that is not travelling. The runtime refuses to touch one that is.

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
  let summary = "Counts a bucket's gradients for the next norm (internal)";
  let description = [{
    Each part of a bucket has one owner in each `shard` instance. The first
    `owners` of those in a `sync` instance count it.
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
  let summary = "Sums a bucket's gradients at their owners (internal)";
  let description = [{
    It sums in place over `shard`, then among the owners of each part in the
    `sync` instance. The divisor becomes the bucket's pending factor.
  }];
}

def Dtopt_ScaleBucketOp
    : Dtopt_BucketOpBase<"scale_bucket", "Scale", Dtopt_ChangesGradients> {
  let summary = "Multiplies a bucket's gradients (internal)";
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

def Dtopt_PublishBucketOp : Dtopt_BucketOpBase<"publish_bucket", "Publish",
    Dtopt_ChangesParameters # Dtopt_Communicates> {
  let summary = "Sends updated parameters from their owners over `shard` (internal)";
}

def Dtopt_ZeroBucketOp
    : Dtopt_BucketOpBase<"zero_bucket", "Zero", [MemWrite<Dtopt_Gradients>]> {
  let summary = "Makes a bucket's gradients zero and local (internal)";
}

def Dtopt_BucketNormOp : Dtopt_GradientOp<"bucket_norm",
    "GradientVerb::Norm, getBucketsAttr()",
    [MemRead<Dtopt_Gradients>] # Dtopt_Communicates> {
  let summary = "The L2 norm of buckets' gradients over the mesh (internal)";
  let description = [{
    It sums over the mesh what `add_squares` has counted since the last norm.
    `buckets` names those, for the verifier.
  }];
  let arguments = (ins FlatSymbolRefArrayAttr:$buckets);
  let results = (outs AnyFloat:$norm);
  let assemblyFormat = "$buckets attr-dict `:` type($norm)";
}
