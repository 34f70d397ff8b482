include "dtopt/Dialect/Interfaces.td"
include "mlir/IR/SymbolInterfaces.td"

def Frame_Dialect : Dialect {
  let name = "frame";
  let cppNamespace = "::frame";
  let summary = "A very small training framework";
}

def Frame_WeightOp : Op<Frame_Dialect, "weight", [Symbol]> {
  let summary = "A weight, and the optimizer that trains it";
  let arguments = (ins SymbolNameAttr:$sym_name,
                       TypeAttrOf<AnyStaticShapeTensor>:$type,
                       FlatSymbolRefAttr:$optimizer);
  let assemblyFormat = "$sym_name `by` $optimizer `:` $type attr-dict";
}

def Frame_TrainOp : Op<Frame_Dialect, "train"> {
  let summary = "Trains all weights on so many replicas";
  let arguments = (ins I64Attr:$replicas);
  let assemblyFormat = "`on` $replicas attr-dict";
}

// It is not lowered: dtopt makes its kernels through the interface.
def Frame_LionOp : Op<Frame_Dialect, "lion", [Symbol,
    DeclareOpInterfaceMethods<Dtopt_UpdateRuleOpInterface, ["getSettings"]>]> {
  let summary = "The sign of an interpolated momentum";
  let description = [{
    ```text
    w = w·(1 − lr·weight_decay) − lr·sign(β₁m + (1−β₁)g)
    m = β₂m + (1−β₂)g
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       DefaultValuedAttr<F64Attr, "0.9">:$beta1,
                       DefaultValuedAttr<F64Attr, "0.99">:$beta2,
                       DefaultValuedAttr<F64Attr, "0.0">:$weight_decay);
  let assemblyFormat = "$sym_name attr-dict";
}
