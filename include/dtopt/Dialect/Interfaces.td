// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The interfaces through which passes see communication ops, gradient ops and
// update rules, including a host's own.

#ifndef DTOPT_INTERFACES_TD
#define DTOPT_INTERFACES_TD

include "mlir/IR/OpBase.td"

def Dtopt_CommunicationOpInterface : OpInterface<"CommunicationOpInterface"> {
  let cppNamespace = "::dtopt";
  let description = [{
    An op that is one send, receive or collective. The verifier and the lowering
    know such ops only through this interface, so a host's own op can implement
    it. Such an op needs memory effects, and no result but the transfer's.
  }];
  let methods = [
    InterfaceMethod<"Describes the transfer.", "::dtopt::Transfer", "getTransfer">
  ];
}

def Dtopt_GradientOpInterface : OpInterface<"GradientOpInterface"> {
  let cppNamespace = "::dtopt";
  let description = [{ An op that acts on a set of gradients. }];
  let methods = [
    InterfaceMethod<"Describes the action, and the gradients it applies to.",
                    "::dtopt::GradientAction", "getAction">
  ];
}

def Dtopt_UpdateRuleOpInterface : OpInterface<"UpdateRuleOpInterface"> {
  let cppNamespace = "::dtopt";
  let description = [{
    The arithmetic of an optimizer, from which its kernels are generated. A rule
    turns the gradient into a direction, then applies the direction to the
    weight. Elementwise rules do both in one loop. A matrix rule has its
    direction orthogonalized in between.

    The methods fill the maps of a `dtopt.rule`, so each value is an f64 that
    stands for the compute type, unless the rule takes whole tensors. `scalars`
    are the results of `buildScalars`.
  }];
  let methods = [
    InterfaceMethod<"Names the state tensors, which start as zero.",
      "::llvm::SmallVector<::llvm::StringRef>", "getStateNames">,
    InterfaceMethod<[{
        Lists the numbers that a host may change between steps. Rules that list
        the same ones, and differ only in the attributes of those names, share
        their kernels.
      }],
      "::llvm::SmallVector<::dtopt::Setting>", "getSettings",
      (ins), "", "return {};">,
    InterfaceMethod<[{
        Builds what all elements share, as floats. Elements get them rounded to
        the compute type. `step` is an f64 that counts from 1, and `settings` has
        the current value of each of `getSettings` as an f64.
      }],
      "::llvm::SmallVector<::mlir::Value>", "buildScalars",
      (ins "::mlir::ImplicitLocOpBuilder &":$builder, "::mlir::Value":$lr,
           "::mlir::Value":$step, "::mlir::ValueRange":$settings)>,
    InterfaceMethod<"Builds the direction, and replaces `state`'s values.",
      "::mlir::Value", "buildDirection",
      (ins "::mlir::ImplicitLocOpBuilder &":$builder,
           "::mlir::ValueRange":$scalars, "::mlir::Value":$weight,
           "::mlir::Value":$gradient,
           "::llvm::MutableArrayRef<::mlir::Value>":$state)>,
    InterfaceMethod<"Builds the new weight.", "::mlir::Value", "buildWeight",
      (ins "::mlir::ImplicitLocOpBuilder &":$builder,
           "::mlir::ValueRange":$scalars, "::mlir::Value":$weight,
           "::mlir::Value":$direction)>,
    InterfaceMethod<"Gives the iteration of a matrix rule.",
      "::std::optional<::dtopt::Orthogonalization>", "getOrthogonalization",
      (ins), "", "return std::nullopt;">,
    InterfaceMethod<[{
        Says that the weight, the gradient, the state and the direction are the
        rule's `!dtopt.tensor`s, and not their elements. `Real` works on either.
      }],
      "bool", "takesWholeTensors", (ins), "", "return false;">,
    InterfaceMethod<"Gives a state's shape, for a rule that takes whole tensors.",
      "::dtopt::RuleShape", "getStateShape", (ins "::llvm::StringRef":$name), "",
      "return ::dtopt::RuleShape::weight();">
  ];
}

#endif // DTOPT_INTERFACES_TD
