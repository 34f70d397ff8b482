// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Kernels, and what they do to elements. Included by Ops.td.

def Sched_KernelOp : Sched_RegionOp<"kernel", [Symbol, IsolatedFromAbove]> {
  let summary = "A kernel, written as the work on one element";
  let description = [{
    The body has loads, scalar ops of `arith` and `math`, and then stores and
    accumulations. It takes an element for each buffer that the launch gives. The
    target decides how the work is parallelized, and hoists what does not depend
    on the column to the row, the matrix or the launch.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Sched_Domain:$domain);
  let assemblyFormat = "$sym_name $domain attr-dict-with-keyword $region";
}

class Sched_InKernelOp<string mnemonic, list<Trait> traits = []>
    : Sched_Op<mnemonic, traits # [HasParent<"KernelOp">]>;

class Sched_HasElementType<string value> : TypesMatchWith<
    "the value has the element's type", "element", value,
    "::llvm::cast<ElementType>($_self).getElementType()">;

def Sched_GuardOp : Sched_InKernelOp<"guard"> {
  let summary = "Ends the kernel unless a uniform condition holds";
  let arguments = (ins I1:$condition);
  let assemblyFormat = "$condition attr-dict";
}

def Sched_LoadOp : Sched_InKernelOp<"load", [
    Sched_HasElementType<"value">, MemoryEffects<[MemRead]>]> {
  let summary = "Reads an element";
  let arguments = (ins Sched_Element:$element, OptionalAttr<I64Attr>:$index);
  let results = (outs AnyType:$value);
  let assemblyFormat = "$element (`[` $index^ `]`)? attr-dict `:` type($element)";
}

def Sched_StoreOp : Sched_InKernelOp<"store", [Sched_HasElementType<"value">]> {
  let summary = "Writes an element, or with `of`, the same element of each neighbour";
  let arguments = (ins AnyType:$value, Sched_Element:$element,
                       OptionalAttr<I64Attr>:$index,
                       Optional<Sched_Neighbours>:$neighbours);
  let assemblyFormat = [{
    $value `,` $element (`[` $index^ `]`)? (`of` $neighbours^)? attr-dict
    `:` type($element)
  }];
}

def Sched_PlaceOp : Sched_InKernelOp<"place", [MemoryEffects<[MemRead]>]> {
  let summary = "The element's row-major index in its parameter";
  let results = (outs I64:$place);
  let assemblyFormat = "attr-dict";
}

def Sched_FactOp : Sched_InKernelOp<"fact", [MemoryEffects<[MemRead]>]> {
  let summary = "A constant of the parameter that the element belongs to";
  let description = [{
    | Fact | For the element at index p |
    |---|---|
    | `origin`, `run`, `gap`, `inner_run`, `inner_gap` | origin + p + p/run·gap + p/inner_run·inner_gap is its index in the tensor of all slices or shards |
    | `key` | A hash of the parameter's name and rounding seed |
    | `first_factor`, `factor_stride`, `factor_count` | Its factor is at first + p/stride mod count in the buffer `rescale` |
  }];
  let arguments = (ins Sched_Fact:$fact);
  let results = (outs I64:$value);
  let assemblyFormat = "$fact attr-dict";
}

def Sched_LookUpOp : Sched_InKernelOp<"look_up", [
    Sched_HasElementType<"value">, MemoryEffects<[MemRead]>]> {
  let summary = "Reads a `uniform` buffer at a computed index";
  let arguments = (ins Sched_Element:$element, I64:$position);
  let results = (outs AnyType:$value);
  let assemblyFormat = "$element `[` $position `]` attr-dict `:` type($element)";
}

def Sched_TakeOp : Sched_InKernelOp<"take"> {
  let summary = "Sums an element over this rank and its neighbours, and zeroes theirs";
  let arguments = (ins Sched_Element:$element, Sched_Neighbours:$neighbours);
  let results = (outs AnyTypeOf<[F32, F64]>:$sum);
  let assemblyFormat = [{
    $element `from` $neighbours attr-dict `:` type($element) `to` type($sum)
  }];
}

def Sched_SumRowsOp : Sched_InKernelOp<"sum_rows", [MemoryEffects<[MemRead]>]> {
  let summary = "Sums an element and those below it, over this many rows";
  let arguments = (ins Sched_Element:$element, Index:$rows);
  let results = (outs AnyTypeOf<[F32, F64]>:$sum);
  let assemblyFormat = "$element `,` $rows attr-dict `:` type($element) `to` type($sum)";
}

def Sched_AccumulateOp : Sched_InKernelOp<"accumulate"> {
  let summary = "Reduces a value, times an optional factor, into an `f64`";
  let description = [{
    Each thread block has its own partial result, so the order of the reduction is
    deterministic. With `matrix` access, a matrix has one result for each block: a
    flat kernel combines with what is there, and the others replace it. With
    `column` access it has a row of results for each row of the grid. With `row`
    access the grid has one column. Both of those combine with what is there.
  }];
  let arguments = (ins Sched_Combiner:$combiner, AnyFloat:$value,
                       Sched_Element:$element, Optional<F64>:$factor);
  let assemblyFormat = [{
    $combiner $value (`times` $factor^)? `into` $element attr-dict
    `:` type($value) `,` type($element)
  }];
}
