// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt dialect, the base class of its ops, and their memory effects.

#ifndef DTOPT_DIALECT_TD
#define DTOPT_DIALECT_TD

include "dtopt/Dialect/Constraints.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Dtopt_Dialect : Dialect {
  let name = "dtopt";
  let cppNamespace = "::dtopt";
  let summary = "The distributed optimizer step and the communication around it";
  let description = [{
    A module says what a training step means, as if every rank kept whole
    parameters and whole optimizer state. The compiler decides who owns what,
    which collectives run, and in which buffers.
    [The language guide](../language.md) explains how the ops fit together.

    Ops marked *internal* are made by passes. Their form may change in any
    release.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::math::MathDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    void registerAttributesAndTypes();
    void registerOps();
  }];
}

def Dtopt_KnownAttributesOnly : NativeOpTrait<"KnownAttributesOnly"> {
  let cppNamespace = "::dtopt";
}

class Dtopt_Op<string mnemonic, list<Trait> own = []>
    : Op<Dtopt_Dialect, mnemonic> {
  let traits = own # [Dtopt_KnownAttributesOnly,
                      Dtopt_Constrained<arguments, results>];
}

// State that has no SSA value. An effect on one orders all ops that have it.
def Dtopt_Queues : Resource<"::dtopt::QueueResource">;
def Dtopt_Parameters : Resource<"::dtopt::ParameterResource">;
def Dtopt_Gradients : Resource<"::dtopt::GradientResource">;

defvar Dtopt_Communicates = [MemRead<Dtopt_Queues>, MemWrite<Dtopt_Queues>];
defvar Dtopt_ChangesGradients =
    [MemRead<Dtopt_Gradients>, MemWrite<Dtopt_Gradients>];
defvar Dtopt_ChangesParameters =
    [MemRead<Dtopt_Parameters>, MemWrite<Dtopt_Parameters>];

// These effects, and those on the op's memrefs, if it is bufferized.
class Dtopt_EffectsWithBuffers<list<MemoryEffect> effects>
    : NativeOpTrait<"EffectsWithBuffers", [], "",
        "void $cppClass::getEffects(::llvm::SmallVectorImpl<"
        "::mlir::MemoryEffects::EffectInstance> &effects) {\n"
        # !interleave(!foreach(effect, effects,
            "  effects.emplace_back(" # effect.effect # "::get(), "
            # effect.resource # "::get());\n"), "")
        # "  addBufferEffects(*this, effects);\n}\n"> {
  let cppNamespace = "::dtopt";
}
class Dtopt_Effects<list<MemoryEffect> effects>
    : TraitList<[DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
                 Dtopt_EffectsWithBuffers<effects>]>;

#endif // DTOPT_DIALECT_TD
