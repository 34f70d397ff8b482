// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Update rules as regions. Included by Ops.td.

def Dtopt_RuleValue : AnyTypeOf<[Dtopt_RuleTensorType, F64]>;

def Dtopt_RuleOp : Dtopt_DeclarationOp<"rule", [IsolatedFromAbove]> {
  let summary = "An update rule: an optimizer's math for one whole tensor";
  let description = [{
    The arguments are the weight, its synced gradient, the learning rate, and the
    parameter's step count from 1. Numbers are `f64`, and take the ops of `arith`
    and `math`. [Rules](../rules.md) says how the compiler divides the work.

    ```mlir
    !T = !dtopt.tensor<rows, columns>
    dtopt.rule @normalized(%w: !T, %g: !T, %lr: f64, %t: f64) {
      %norm = dtopt.aggregate norm %g : !T
      %size = arith.divf %lr, %norm : f64
      %step = dtopt.map arith.mulf(%g, %size) : !T, f64
      %new = dtopt.map arith.subf(%w, %step) : !T, !T
      dtopt.apply %new : !T
    }
    ```

    Checkpoints identify the rule by `kind`, which is its symbol by default. A
    rule with `shapes = [[rows, columns], ...]` refuses matrices of any other
    shape.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, OptionalAttr<StrAttr>:$kind,
                       Dtopt_Optional<"a list of [rows, columns]", "::mlir::ArrayAttr",
                                      "::dtopt::areShapes($_self)">:$shapes);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$sym_name `` custom<RuleBody>($body) attr-dict";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::Value getWeight() { return getBody().getArgument(0); }
    ::mlir::Value getGradient() { return getBody().getArgument(1); }
    ::mlir::Value getRate() { return getBody().getArgument(2); }
    ::mlir::Value getStep() { return getBody().getArgument(3); }
  }];
}

def Dtopt_OptimizerOp : Dtopt_DeclarationOp<"optimizer", [Dtopt_UsesSymbols]> {
  let summary = "An instance of a rule, with its own settings";
  let description = [{
    Optimizers of one rule share its kernels.

    ```mlir
    dtopt.optimizer @no_decay = @lamb {weight_decay = 0.0}
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, FlatSymbolRefAttr:$rule,
                       DictionaryAttr:$settings);
  let assemblyFormat = "$sym_name `=` $rule $settings attr-dict-with-keyword";
}

class Dtopt_InRuleOp<string mnemonic, list<Trait> traits = []>
    : Dtopt_Op<mnemonic, traits # [HasParent<"RuleOp">]>;

class Dtopt_InferredOp<string mnemonic, list<Trait> traits = []>
    : Dtopt_InRuleOp<mnemonic, traits # [Pure, InferTypeOpAdaptor]>;

def Dtopt_SettingOp : Dtopt_InRuleOp<"setting"> {
  let summary = "A hyperparameter that a host can change between steps";
  let description = [{
    It starts as the given value. Unless it is `signed`, it is never negative, and
    stays below any limit.

    ```mlir
    %beta = dtopt.setting "beta" = 0.9 below 1.0
    %power = dtopt.setting "power" = -0.8 signed
    ```
  }];
  let arguments = (ins StrAttr:$name, F64Attr:$value, OptionalAttr<F64Attr>:$limit,
                       UnitAttr:$is_signed);
  let results = (outs F64:$result);
  let assemblyFormat = "$name `=` $value (`below` $limit^)? (`signed` $is_signed^)? attr-dict";
  let hasVerifier = 1;
}

def Dtopt_StateOp : Dtopt_InRuleOp<"state"> {
  let summary = "Optimizer state, as the previous step left it";
  let description = [{
    In the parameter's first step it is zero, or else the value after `from`.

    ```mlir
    %m = dtopt.state "exp_avg" : !dtopt.tensor<rows, columns>
    %radius = dtopt.state "radius" from (%norm : f64) : f64
    ```
  }];
  let arguments = (ins StrAttr:$name, Optional<Dtopt_RuleValue>:$first);
  let results = (outs Dtopt_RuleValue:$result);
  let assemblyFormat = [{
    $name (`from` ` ` `(` $first^ `:` type($first) `)`)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Dtopt_ExtentOp : Dtopt_InRuleOp<"extent", [Pure]> {
  let summary = "How many rows or columns the whole matrix has";
  let arguments = (ins Dtopt_Dimension:$dimension);
  let results = (outs F64:$result);
  let assemblyFormat = "$dimension attr-dict";
}

def Dtopt_MapOp : Dtopt_InRuleOp<"map", [Pure]> {
  let summary = "An elementwise computation";
  let description = [{
    Numbers and extents of 1 are broadcast. The region has ops of `arith` and
    `math`, and may use the numbers around it. Its `f64` stands for the compute
    type. A region of one op has a short form.

    ```mlir
    %sum = dtopt.map arith.addf(%x, %eps) : !T, f64
    %kept = dtopt.map (%a = %x, %b = %y) : !T, !T {
      %agree = arith.cmpf ogt, %a, %b : f64
      %chosen = arith.select %agree, %a, %zero : f64
      dtopt.yield %chosen : f64
    }
    ```
  }];
  let arguments = (ins Variadic<Dtopt_RuleValue>:$inputs);
  let results = (outs Variadic<Dtopt_RuleTensorType>:$results);
  let regions = (region SizedRegion<1>:$body);
  let builders = [OpBuilder<(ins "::mlir::ValueRange":$inputs,
      "::llvm::function_ref<::llvm::SmallVector<::mlir::Value>(::mlir::ValueRange)>":$body)>];
  let hasCustomAssemblyFormat = 1;
  let hasRegionVerifier = 1;
}

def Dtopt_AggregateOp : Dtopt_InferredOp<"aggregate"> {
  let summary = "Reduces a tensor to a number, or to one for each row or column";
  let description = [{
    It is the `sum`, `mean`, `min`, `max` or L2 `norm`, computed in f64.

    ```mlir
    %length = dtopt.aggregate norm %x : !dtopt.tensor<rows, columns>
    %means = dtopt.aggregate mean %x per row : !dtopt.tensor<rows, columns>
    ```
  }];
  let arguments = (ins Dtopt_Aggregate:$kind, Dtopt_RuleTensorType:$input,
                       OptionalAttr<Dtopt_Line>:$per);
  let results = (outs Dtopt_RuleValue:$result);
  let assemblyFormat = [{
    $kind $input (`per` $per^)? attr-dict `:` qualified(type($input))
  }];
}

def Dtopt_TransposeOp : Dtopt_InferredOp<"transpose"> {
  let summary = "Swaps rows and columns";
  let arguments = (ins Dtopt_RuleTensorType:$input);
  let results = (outs Dtopt_RuleTensorType:$result);
  let assemblyFormat = "$input attr-dict `:` qualified(type($input))";
}

def Dtopt_MatmulOp : Dtopt_InferredOp<"matmul"> {
  let summary = "The matrix product, in the compute type";
  let arguments = (ins Dtopt_RuleTensorType:$left, Dtopt_RuleTensorType:$right);
  let results = (outs Dtopt_RuleValue:$result);
  let assemblyFormat = [{
    $left `,` $right attr-dict `:` qualified(type($left)) `,` qualified(type($right))
  }];
}

def Dtopt_OrthogonalizeOp
    : Dtopt_InRuleOp<"orthogonalize", [Pure, SameOperandsAndResultType]> {
  let summary = "The Newton-Schulz iteration";
  let description = [{
    It computes the X of `dtopt.muon`, and its attributes mean the same as there.
    The planner chooses the plain or the Gram form of the iteration.
  }];
  let arguments = (ins Dtopt_RuleTensorType:$input,
                       Dtopt_Number<"1.0e-7">:$eps,
                       Dtopt_Integer<Dtopt_Range<0, 1000>, "5">:$steps,
                       Dtopt_Coefficients:$coefficients,
                       Dtopt_FloatTypeAttr:$iteration_type);
  let results = (outs Dtopt_RuleTensorType:$result);
  let assemblyFormat = "$input attr-dict `:` qualified(type($input))";
  let hasVerifier = 1;
  let extraClassDeclaration = [{ Orthogonalization getIteration(); }];
}

def Dtopt_ApplyOp : Dtopt_InRuleOp<"apply", [Terminator]> {
  let summary = "Ends a rule with the new weight, then each new state in declaration order";
  let arguments = (ins Variadic<Dtopt_RuleValue>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
  let hasVerifier = 1;
}

def Dtopt_StepCountOp : Dtopt_Op<"step_count", [
    Dtopt_UsesSymbols, MemoryEffects<[MemRead<Dtopt_Parameters>]>]> {
  let summary = "How many steps a parameter has taken";
  let description = [{
    Skipped steps do not count. Replicas agree on it, and checkpoints keep it, so
    a learning-rate schedule that is computed from it continues after a resume.

    ```mlir
    %t = dtopt.step_count @w
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$param);
  let results = (outs F64:$count);
  let assemblyFormat = "$param attr-dict";
}
