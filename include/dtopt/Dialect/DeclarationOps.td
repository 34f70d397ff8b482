// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The mesh, groups, colors and parameters. Included by Ops.td.

def Dtopt_MeshOp : Dtopt_Op<"mesh", [Dtopt_UsesSymbols]> {
  let summary = "The device mesh: a grid of ranks with named axes";
  let description = [{
    Ranks are numbered row-major, last axis fastest. Each run of `ranks_per_node`
    ranks shares a node. That defaults to the smaller of 8 and the number of
    ranks. Where nodes are uneven or their ranks are not consecutive, `nodes`
    lists each rank's node instead, as in `nodes = [0, 1, 0, 1, 1]`. The k-th rank
    of a node uses `devices[k]`, which defaults to k.

    ```mlir
    dtopt.mesh [pp = 2, dp = 4] {ranks_per_node = 4, devices = [4, 5, 6, 7]}
    ```

    - A module has one mesh.
    - Axis names are distinct and sizes are positive.
    - `nodes` has an entry for each rank, below their number, and excludes
      `ranks_per_node`.
    - `devices` has an entry for each rank of the largest node.
  }];
  let arguments = (ins StrArrayAttr:$axis_names, DenseI64ArrayAttr:$axis_sizes,
                       Dtopt_OptionalInteger<Dtopt_Range<1, !shl(1, 24)>>:$ranks_per_node,
                       Dtopt_Integers<0, "a list of device ordinals, 0 or more">:$devices,
                       Dtopt_Integers<0, "a list of each rank's node, 0 or more">:$nodes);
  let assemblyFormat = "custom<MeshAxes>($axis_names, $axis_sizes) attr-dict";
  let hasVerifier = 1;
  let useCustomPropertiesEncoding = 1;
  let extraClassDeclaration = [{
    int64_t getWorldSize();
    /// The number of ranks on the largest node.
    int64_t getNodeSize();
    int64_t getNodeOf(int64_t rank);
    /// The device ordinals of the first ranks, which the others repeat.
    std::vector<int64_t> getNodeDevices();
  }];
}

def Dtopt_GroupOp : Dtopt_DeclarationOp<"group", [Dtopt_UsesSymbols]> {
  let summary = "Process groups: disjoint sets of ranks that communicate";
  let description = [{
    Each set is an *instance*, and a member's *position* is its rank within the
    instance. With `axes` there is one instance for each setting of the other
    axes, and positions are row-major over the axes as listed. `where` keeps only
    some ranks, and numbers those without gaps. With `ranks` the instances are
    listed.

    ```mlir
    dtopt.group @data axes [dp, ep]
    dtopt.group @ends axes [pp] where #dtopt.ranks<pp = [0, 3]>
    dtopt.group @pairs ranks [[1, 3], [2, 0]]
    ```

    - Axes belong to the mesh and are named once.
    - Listed instances are not empty, and name each rank at most once.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       OptionalAttr<StrArrayAttr>:$axes,
                       OptionalAttr<Dtopt_RanksAttr>:$where,
                       OptionalAttr<TypedArrayAttrBase<DenseI64ArrayAttr,
                                    "lists of ranks">>:$instances);
  let assemblyFormat = [{
    $sym_name custom<GroupMembers>($axes, $where, $instances) attr-dict
  }];
}

def Dtopt_ColorOp : Dtopt_DeclarationOp<"color"> {
  let summary = "How a set of parameters is replicated and sharded";
  let description = [{
    Members of one `sync` instance hold data-parallel replicas; different
    instances hold different tensors. Gradients are summed over the instance and
    divided by `divisor`, which defaults to its size. Optimizer state and the
    update are sharded over `shard`, as in ZeRO-1. `shard` defaults to `sync`.

    With `reduced = true` the gradients arrive reduced, as under DDP: the host
    promises that replicas write equal ones, and `sync_grads` takes them as they are.

    With `host_storage = true` the parameters and gradients [stay in the host's
    memory](../sharding.md#the-hosts-storage), and are updated in place. With
    `host_gradients = true` only the gradients stay there.

    ```mlir
    dtopt.color @experts {sync = @replicas, divisor = 8}
    dtopt.color @dense {sync = @replicas, reduced = true}
    ```

    - `sync` is required, and `divisor` is positive.
    - A color with `reduced = true` has no `divisor`.
    - `host_storage` and `host_gradients` need `reduced = true`.
    - The instances of `shard` tile those of `sync`.
    - The instances of each of the two groups have one size.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Dtopt_Reference:$sync,
                       Dtopt_Reference:$shard,
                       Dtopt_Positive:$divisor,
                       Dtopt_Flag<"false">:$reduced,
                       Dtopt_Flag<"false">:$host_storage,
                       Dtopt_Flag<"false">:$host_gradients);
  let assemblyFormat = "$sym_name attr-dict";
  let useCustomPropertiesEncoding = 1;
}

def Dtopt_ParamOp : Dtopt_DeclarationOp<"param", [Dtopt_UsesSymbols]> {
  let summary = "A model parameter, and how it is trained and distributed";
  let description = [{
    A *holder* is a rank that has the parameter. Each holder has a tensor of this
    shape, unless the parameter is `sharded_over` a group.

    | Attribute | Meaning |
    |---|---|
    | `optimizer` | Its update rule. Without one it is frozen: no gradient, state or communication. |
    | `color` | Its replicas. Without one, all its holders are replicas. |
    | `ranks` | Its holders; all ranks by default. |
    | `grad_type` | f32 by default, f64 for an f64 parameter. |
    | `master` | Whether an f16 or bf16 parameter keeps an f32 master copy at its owner. |
    | `state_type`, `rounding_seed` | The type of its optimizer state; the compute type by default. `bf16` [takes less memory](../memory.md), and is rounded stochastically with this seed. |
    | `stack` | `false` treats a 3D tensor as one matrix, dimension 0 by the rest, instead of a stack of matrices. A 1D convolution's filter needs that. |
    | `split`, `split_dim` | A rule that works on matrices splits each along rows (0) or columns (1) by this pattern, repeated to fill it, and treats each block as a matrix. |
    | `split_join` | Blocks at the same position in the pattern are joined into one matrix. |
    | `slice_of`, `slice_dim` | Tensor parallelism: the tensors of this group's members, concatenated in position order along this matrix dimension, are one matrix. Its rule sees that whole matrix, before `split`. |
    | `sharded_over`, `shard_dims`, `shard_counts` | Each member of this group holds one [shard](../sharding.md), as under ZeRO-3/FSDP. The tensor is cut along each of `shard_dims` in order, into as many parts as `shard_counts` says: by default the sizes of the group's axes. |
    | `rescale`, `rescale_dim` | `dtopt.rescale` takes this many factors, for equal blocks along that dimension of the tensor. |
    | `device` | The device ordinal on which a framework has already put it. |

    ```mlir
    dtopt.param @qkv : tensor<2304x768xbf16>
        {optimizer = @muon, color = @dense, split = [768]}
    dtopt.param @down : tensor<768x3072xbf16>
        {optimizer = @muon, color = @dense, sharded_over = @model, shard_dims = [1, 0]}
    ```

    - The shape is static, and the elements are f16, bf16, f32 or f64. A frozen
      parameter may have [any type that can be sent](../language.md#element-types).
    - The holders are whole instances of the color's `sync`, and of `slice_of` or
      `sharded_over`. A parameter has at most one of those two.
    - Muon needs two or more dimensions, and `split` must fill its dimension.
    - The members of a `slice_of` or `sharded_over` instance have the same `shard`
      position, so no two are replicas.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttr:$type,
                       Dtopt_Reference:$optimizer, Dtopt_Reference:$color,
                       Dtopt_Optional<"a #dtopt.ranks", "::dtopt::RanksAttr">:$ranks,
                       Dtopt_FloatTypeAttr:$grad_type,
                       Dtopt_Flag<"true">:$master,
                       Dtopt_Integers<1, "a list of positive sizes", "BadSplit">:$split,
                       Dtopt_MatrixDim<"BadSplit">:$split_dim,
                       Dtopt_Flag<"false">:$split_join,
                       Dtopt_Reference:$slice_of,
                       Dtopt_MatrixDim<"BadSlice">:$slice_dim,
                       Dtopt_OptionalInteger<Dtopt_Range<0, 0x7fffffff>>:$device,
                       Dtopt_FloatTypeAttr:$state_type,
                       Dtopt_Integer<Dtopt_Range<0, 0x7fffffffffffffff>, "0">:$rounding_seed,
                       Dtopt_Integer<Dtopt_Range<1, 0x7fffffff>, "0">:$rescale,
                       Dtopt_Integer<Dtopt_Range<0, 63>, "0">:$rescale_dim,
                       Dtopt_Flag<"true">:$stack,
                       Dtopt_Reference:$sharded_over,
                       Dtopt_Integers<0, "a list of dimensions", "BadShard">:$shard_dims,
                       Dtopt_Integers<1, "a list of positive counts", "BadShard">:$shard_counts);
  let useCustomPropertiesEncoding = 1;
  let assemblyFormat = "$sym_name `:` $type attr-dict";
  let extraClassDeclaration = [{
    ::mlir::RankedTensorType getTensorType();
    ::mlir::Type getElementType();
    /// `grad_type`, or its default.
    ::mlir::FloatType getGradientType();
    /// The type of all arithmetic: f32, or f64 for f64.
    ::mlir::FloatType getComputeType();
    bool hasMasterCopy();
    /// Whether it is a stack of matrices along dimension 0.
    bool isStack();
    ParamStorage getStorage();
  }];
}

def Dtopt_RankOp : Dtopt_Op<"rank", [NoMemoryEffect, Dtopt_UsesSymbols]> {
  let summary = "This rank's position in a group";
  let description = [{
    The rank must be a member, so the op is never speculated.

    ```mlir
    %stage = dtopt.rank in @pipe
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$group);
  let results = (outs Index:$position);
  let assemblyFormat = "`in` $group attr-dict";
}
