// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt dialect's attributes, enums and types.

#ifndef DTOPT_ATTRIBUTES_TD
#define DTOPT_ATTRIBUTES_TD

include "dtopt/Dialect/Dialect.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"

def Dtopt_RanksAttr : AttrDef<Dtopt_Dialect, "Ranks"> {
  let mnemonic = "ranks";
  let summary = "The ranks with the given coordinates";
  let description = [{
    An axis that is not named may have any coordinate.

    ```mlir
    #dtopt.ranks<>
    #dtopt.ranks<pp = [0, 3], dp = 1>
    ```
  }];
  let parameters = (ins
    ArrayRefParameter<"::mlir::StringAttr", "axis names">:$axes,
    ArrayRefParameter<"::mlir::DenseI64ArrayAttr",
                      "coordinates on each named axis">:$coordinates);
  let hasCustomAssemblyFormat = 1;
}

def Dtopt_Reduction : I32EnumAttr<"Reduction", "reduction", [
    I32EnumAttrCase<"Sum", 0, "sum">,
    I32EnumAttrCase<"Mean", 1, "mean">,
    I32EnumAttrCase<"Prod", 2, "prod">,
    I32EnumAttrCase<"Min", 3, "min">,
    I32EnumAttrCase<"Max", 4, "max">]> {
  let cppNamespace = "::dtopt";
}

def Dtopt_DeviceKind : I32Enum<"DeviceKind", "kind of device", [
    I32EnumCase<"Cpu", 0, "cpu">,
    I32EnumCase<"Cuda", 1, "cuda">,
    I32EnumCase<"Xpu", 2, "xpu">]> {
  let cppNamespace = "::dtopt";
}

def Dtopt_DeviceAttr : EnumAttr<Dtopt_Dialect, Dtopt_DeviceKind, "own_device"> {
  let summary = "The rank's own device of this kind (internal)";
  let description = [{
    The mesh's `devices` gives its ordinal. There is no way to name another rank's
    device.
  }];
  let assemblyFormat = "`<` $value `>`";
}

def Dtopt_FutureType : TypeDef<Dtopt_Dialect, "Future"> {
  let mnemonic = "future";
  let summary = "A batch of communication in flight";
  let description = [{
    `dtopt.wait` turns it into the listed tensors. It must be waited for exactly
    once on every path.

    ```mlir
    !dtopt.future<>
    !dtopt.future<tensor<8xf32>, tensor<2xi64>>
    ```
  }];
  let parameters = (ins
    ArrayRefParameter<"::mlir::Type", "what the batch yields">:$valueTypes);
  let hasCustomAssemblyFormat = 1;
}

def Dtopt_Extent : I32Enum<"Extent", "extent of a rule's tensor", [
    I32EnumCase<"One", 0, "one">,
    I32EnumCase<"Rows", 1, "rows">,
    I32EnumCase<"Columns", 2, "columns">]> {
  let cppNamespace = "::dtopt";
}

def Dtopt_RuleTensorType : TypeDef<Dtopt_Dialect, "RuleTensor"> {
  let mnemonic = "tensor";
  let summary = "A tensor inside an update rule";
  let description = [{
    `rows` and `columns` are the extents of the whole matrix that the rule is
    applied to. The elements have the parameter's compute type. A single number
    is an `f64`.

    ```mlir
    !dtopt.tensor<rows, columns>
    !dtopt.tensor<rows, 1>
    !dtopt.tensor<columns, columns>
    ```
  }];
  let parameters = (ins "::dtopt::Extent":$height, "::dtopt::Extent":$width);
  let hasCustomAssemblyFormat = 1;
}

def Dtopt_Aggregate : I32EnumAttr<"Aggregate", "aggregate", [
    I32EnumAttrCase<"Sum", 0, "sum">,
    I32EnumAttrCase<"Mean", 1, "mean">,
    I32EnumAttrCase<"Norm", 2, "norm">,
    I32EnumAttrCase<"Min", 3, "min">,
    I32EnumAttrCase<"Max", 4, "max">]> {
  let cppNamespace = "::dtopt";
}

def Dtopt_Line : I32EnumAttr<"Line", "row or column", [
    I32EnumAttrCase<"Row", 0, "row">,
    I32EnumAttrCase<"Column", 1, "column">]> {
  let cppNamespace = "::dtopt";
}

def Dtopt_Dimension : I32EnumAttr<"Dimension", "rows or columns", [
    I32EnumAttrCase<"Rows", 0, "rows">,
    I32EnumAttrCase<"Columns", 1, "columns">]> {
  let cppNamespace = "::dtopt";
}

#endif // DTOPT_ATTRIBUTES_TD
