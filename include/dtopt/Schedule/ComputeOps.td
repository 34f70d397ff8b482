// Work on the device. Included by Ops.td.

def Sched_ZeroOp : Sched_Op<"zero"> {
  let summary = "Zeroes a buffer";
  let description = [{ `summed` marks a bucket's gradients that its syncs sum. }];
  let arguments = (ins Sched_Buffer:$buffer, UnitAttr:$summed);
  let assemblyFormat = "$buffer (`summed` $summed^)? attr-dict `:` type($buffer)";
}

def Sched_GemmOp : Sched_Op<"gemm"> {
  let summary = "output = alpha · left · right + beta · addend, for each matrix";
  let description = [{
    Buffers have the dimensions layer, block, row and column. Results are rounded
    to `precision`. They are `symmetric` by their `operands`, each the other's
    transpose, or as a `result` of commuting. With `lower`, the device may leave out
    what `dtsched.mirror` then fills in.
  }];
  let arguments = (ins Sched_Matrices:$left, Sched_Matrices:$right,
                       Optional<Sched_Matrices>:$addend, Sched_Matrices:$output,
                       UnitAttr:$transpose_left, UnitAttr:$transpose_right,
                       DefaultValuedAttr<F64Attr, "1.0">:$alpha,
                       DefaultValuedAttr<F64Attr, "0.0">:$beta,
                       OptionalAttr<TypeAttrOf<AnyFloat>>:$precision,
                       OptionalAttr<Sched_Symmetry>:$symmetric, UnitAttr:$lower);
  let assemblyFormat = [{
    $left (`transposed` $transpose_left^)? `,` $right (`transposed` $transpose_right^)?
    (`plus` $addend^)? `into` $output (`symmetric` $symmetric^)? attr-dict
    `:` type($left) `,` type($right) (`,` type($addend)^)? `into` type($output)
  }];
  let hasVerifier = 1;
}

def Sched_MirrorOp : Sched_Op<"mirror"> {
  let summary = "Launches the kernel that completes a `lower` product, if need be";
  let arguments = (ins Sched_Matrices:$matrices);
  let assemblyFormat = "$matrices attr-dict `:` type($matrices)";
}

def Sched_OrthogonalizeOp : Sched_Op<"orthogonalize", [AttrSizedOperandSegments]> {
  let summary = "The Newton-Schulz iteration, before it is expanded";
  let description = [{
    It gives whichever of `input` and `spare` ends up with the results. `runs` says
    how many steps each Gram matrix serves. With a team, each member has some of
    the matrices' long side. The Gram matrix is XXᵀ if they are `wide`, and else XᵀX.
  }];
  let arguments = (ins Sched_Matrices:$input, Sched_Matrices:$spare,
                       Variadic<Sched_Matrices>:$squares, Sched_Parts:$parts,
                       Optional<Sched_Group>:$team, DenseF64ArrayAttr:$coefficients,
                       DenseI64ArrayAttr:$runs, UnitAttr:$wide,
                       TypeAttrOf<AnyFloat>:$precision);
  let results = (outs Sched_Matrices:$result);
  let assemblyFormat = [{
    $input `,` $spare `with` $squares `over` $parts (`in` $team^)? attr-dict
    `:` type($input) `,` type($spare) `with` type($squares) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Sched_TilesOp : Sched_Op<"tiles", [Symbol]> {
  let summary = "Where a layer's blocks lie, for each member of a team";
  let description = [{
    `table` has the dimensions member, block and tile. A tile is eight numbers:
    its rows and columns; its offset in the part; its offset and pitch among the
    layer's `local` elements; its first row and column in the block; and its pitch in
    the part. Blocks with fewer tiles end with empty ones.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       ConfinedAttr<I64Attr, [IntPositive]>:$members,
                       ConfinedAttr<I64Attr, [IntPositive]>:$blocks,
                       I64Attr:$local, DenseI64ArrayAttr:$table);
  let assemblyFormat = "$sym_name $table attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kTileWords = 8;
    int64_t getTilesPerBlock() {
      return getTable().size() / kTileWords / getMembers() / getBlocks();
    }
  }];
}

def Sched_LaunchOp : Sched_Op<"launch", [
    AttrSizedOperandSegments, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel";
  let description = [{
    | The kernel | Runs for |
    |---|---|
    | `once` | Nothing in particular, on one thread |
    | `flat` | Each element of the parts |
    | `tiled` | Each element of a member's tiles in each part. `shape` is that of a part's whole blocks: their number, rows and columns. |
    | `dense` | Each element of `shape`, for each part if there are any; or of one row of `length` |

    `grid` has the GPU blocks that share a matrix, along its columns and its rows.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<AnyType>:$arguments,
                       Optional<Sched_Parts>:$parts,
                       OptionalAttr<FlatSymbolRefAttr>:$tiles, Optional<Index>:$member,
                       Optional<Index>:$length,
                       OptionalAttr<ConfinedAttr<DenseI64ArrayAttr,
                                                 [DenseArrayCount<3>]>>:$shape,
                       OptionalAttr<ConfinedAttr<DenseI64ArrayAttr,
                                                 [DenseArrayCount<2>]>>:$grid);
  let assemblyFormat = [{
    $kernel `(` $arguments `)` (`over` $parts^)? (`tiles` $tiles^)?
    (`member` $member^)? (`length` $length^)? (`shape` $shape^)? (`grid` $grid^)?
    attr-dict `:` `(` type($arguments) `)`
  }];
}
