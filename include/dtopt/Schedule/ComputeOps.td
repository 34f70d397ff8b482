// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// GEMMs, kernel launches and other work on the device. Included by Ops.td.

def Sched_ZeroOp : Sched_Op<"zero"> {
  let summary = "Zeroes a buffer";
  let description = [{ `summed` marks a gradient buffer that is reduce-scattered. }];
  let arguments = (ins Sched_Buffer:$buffer, UnitAttr:$summed);
  let assemblyFormat = "$buffer (`summed` $summed^)? attr-dict `:` type($buffer)";
}

def Sched_GemmOp : Sched_Op<"gemm"> {
  let summary = "A batched GEMM: output = alpha · left · right + beta · addend";
  let description = [{
    Buffers have the dimensions layer, block, row and column. Results are rounded
    to `precision`. `symmetric` says why the output is symmetric: `operands` if
    each is the other's transpose, or `result` if they commute. With `lower`, the
    device may skip the part above the diagonal that `dtsched.mirror` then fills
    in.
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
  let summary = "Fills in what a `lower` GEMM has skipped above the diagonal, if anything";
  let arguments = (ins Sched_Matrices:$matrices);
  let assemblyFormat = "$matrices attr-dict `:` type($matrices)";
}

def Sched_OrthogonalizeOp : Sched_Op<"orthogonalize", [AttrSizedOperandSegments]> {
  let summary = "The Newton-Schulz iteration, before it is expanded";
  let description = [{
    Its result is whichever of `input` and `spare` ends up with the orthogonalized
    matrices. `runs` says how many steps are taken from each Gram matrix. With a
    team, each member has a part of the matrices' long side. The Gram matrix is
    XXᵀ if they are `wide`, and otherwise XᵀX.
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
    the part. A pitch is a row stride. Blocks with fewer tiles are padded with
    empty ones.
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
    | `once` | One thread, once |
    | `flat` | Each element of the parts |
    | `tiled` | Each element of a member's tiles in each part. `shape` is that of a part's whole blocks: their number, rows and columns. |
    | `dense` | Each element of `shape`, for each part if there are any; or of one row of `length` |

    `grid` has the number of GPU thread blocks for a matrix, along its columns and
    its rows.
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
