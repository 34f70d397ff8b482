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
    Rank r's own device is `devices[r mod ranks_per_node]` of the mesh. There is
    no way to name another rank's device.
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

#endif // DTOPT_ATTRIBUTES_TD
