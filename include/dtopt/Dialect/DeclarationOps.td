// The mesh, groups, colors and parameters. Included by Ops.td.

def Dtopt_MeshOp : Dtopt_Op<"mesh", [Dtopt_UsesSymbols]> {
  let summary = "The grid of ranks";
  let description = [{
    Ranks are numbered row-major, last axis fastest. Rank r uses device
    `devices[r mod ranks_per_node]`. `ranks_per_node` defaults to the smaller of
    8 and the number of ranks, and `devices` to 0, 1, 2, ...

    ```mlir
    dtopt.mesh [pp = 2, dp = 4] {ranks_per_node = 4, devices = [4, 5, 6, 7]}
    ```

    - A module has one mesh.
    - Axis names are distinct and sizes are positive.
    - `devices` has an entry for each rank of a node.
  }];
  let arguments = (ins StrArrayAttr:$axis_names, DenseI64ArrayAttr:$axis_sizes,
                       Dtopt_Optional<"integer", "::mlir::IntegerAttr">:$ranks_per_node,
                       Dtopt_Integers:$devices);
  let assemblyFormat = "custom<MeshAxes>($axis_names, $axis_sizes) attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t getWorldSize();
    /// `ranks_per_node`, or its default.
    int64_t getNodeSize();
    /// The device ordinal of the rank at each place in a node.
    std::vector<int64_t> getNodeDevices();
  }];
}

def Dtopt_GroupOp : Dtopt_DeclarationOp<"group", [Dtopt_UsesSymbols]> {
  let summary = "Disjoint sets of ranks that communicate";
  let description = [{
    With `axes` there is one instance for each setting of the other axes, and a
    member's position is row-major over the axes as listed. `where` keeps only
    some ranks; positions close up. With `ranks` the instances are listed.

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
    Members of one `sync` instance hold replicas; different instances hold
    different tensors. Gradients are summed over the instance and divided by
    `divisor`, which defaults to its size. Optimizer state and work are divided
    over `shard`, which defaults to `sync`.

    ```mlir
    dtopt.color @experts {sync = @replicas, divisor = 8}
    ```

    - `sync` is required, and `divisor` is positive.
    - The instances of `shard` tile those of `sync`.
    - The instances of each of the two groups have one size.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Dtopt_Reference:$sync,
                       Dtopt_Reference:$shard,
                       Dtopt_CheckedAttr<"number">:$divisor);
  let assemblyFormat = "$sym_name attr-dict";
}

def Dtopt_ParamOp : Dtopt_DeclarationOp<"param", [Dtopt_UsesSymbols]> {
  let summary = "A parameter, with the shape that one rank holds";
  let description = [{
    | Attribute | Meaning |
    |---|---|
    | `optimizer` | Its update rule. Without one it is frozen: no gradient, state or traffic. |
    | `color` | Its replicas. Without one, all its holders are replicas. |
    | `ranks` | Its holders; all ranks by default. |
    | `grad_type` | f32 by default, f64 for an f64 parameter. |
    | `master` | Whether an f16 or bf16 parameter keeps an f32 copy at its owner. |
    | `split`, `split_dim` | Muon cuts each matrix along rows (0) or columns (1) by this pattern, repeated to fill it, and treats each block as a matrix. |
    | `split_join` | Blocks at one place in the pattern are joined into one matrix. |
    | `slice_of`, `slice_dim` | The tensors of this group's members, in position order along this matrix dimension, are one matrix, which Muon treats whole before `split`. |
    | `device` | The device ordinal on which a framework has already put it. |

    ```mlir
    dtopt.param @qkv : tensor<2304x768xbf16>
        {optimizer = @muon, color = @dense, split = [768]}
    ```

    - The shape is static, and the elements are f16, bf16, f32 or f64.
    - The holders are whole instances of the color's `sync` and of `slice_of`.
    - Muon needs two or more dimensions, and `split` must fill its dimension.
    - The members of a `slice_of` instance have one `shard` position, so no two
      are replicas.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttr:$type,
                       Dtopt_Reference:$optimizer, Dtopt_Reference:$color,
                       Dtopt_Optional<"`#dtopt.ranks`", "::dtopt::RanksAttr">:$ranks,
                       Dtopt_Optional<"float type", "::mlir::TypeAttr">:$grad_type,
                       Dtopt_Flag<"true">:$master,
                       Dtopt_Integers:$split, Dtopt_Integer<"0">:$split_dim,
                       Dtopt_Flag<"false">:$split_join,
                       Dtopt_Reference:$slice_of, Dtopt_Integer<"0">:$slice_dim,
                       Dtopt_Optional<"integer", "::mlir::IntegerAttr">:$device);
  let assemblyFormat = "$sym_name `:` $type attr-dict";
  let extraClassDeclaration = [{
    ::mlir::RankedTensorType getTensorType();
    ::mlir::FloatType getElementType();
    /// `grad_type`, or its default.
    ::mlir::FloatType getGradientType();
    /// The type of all arithmetic and state: f32, or f64 for f64.
    ::mlir::FloatType getComputeType();
    bool hasMasterCopy();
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
