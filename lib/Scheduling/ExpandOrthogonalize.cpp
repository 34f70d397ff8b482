// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Expands Newton-Schulz into GEMMs.
//
// A step is X = PX, where P = aI + Z, Z = bG + cG² and G = XXᵀ. The next Gram
// matrix is then PGP, so a run of steps can stay among square matrices and
// apply the product Q of its Ps to X just once. All these are polynomials in
// the run's first G: they commute, and their products are symmetric.

#include "Rewriting.h"

#include "dtopt/Scheduling/Passes.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_EXPANDORTHOGONALIZEPASS
#include "dtopt/Scheduling/Passes.h.inc"

namespace sched {
namespace {

/// A GPU computes smaller symmetric GEMMs in full.
constexpr int64_t kLeastSideForStrips = 256;

class Iteration {
public:
  struct Step {
    double a, b, c;
  };

  Iteration(RoutineBuilder &builder, const Target &target, OrthogonalizeOp op)
      : x(op.getInput()), builder(builder), op(op),
        hasGrid(target.kernels == Target::Kernels::Gpu), otherX(op.getSpare()) {
    for (auto [square, given] : llvm::zip(
             std::array{&gram, &polynomial, &product, &spare}, op.getSquares()))
      *square = given;
  }

  void runPlain(Step step) {
    makeGram();
    makePolynomial(step);
    apply(polynomial, step.a);
  }

  void runOnGram(ArrayRef<Step> steps) {
    makeGram();
    for (const Step &step : steps) {
      makePolynomial(step);
      if (&step != &steps.back()) {
        applyStep(spare, gram, step.a, /*fromLeft=*/false);
        applyStep(gram, spare, step.a, /*fromLeft=*/true);
      }
      if (&step == &steps.front()) {
        addToDiagonal(polynomial, step.a);
        std::swap(product, polynomial);
      } else {
        applyStep(spare, product, step.a, /*fromLeft=*/op.getWide());
        std::swap(product, spare);
      }
    }
    apply(product, 0);
  }

  Value x;

private:
  /// output = left · right + beta · addend
  GemmOp buildGemm(Value left, Value right, Value addend, double beta,
                   Value output, std::optional<Symmetry> symmetry) {
    GemmOp gemm = builder.gemm(left, right, output);
    if (addend) {
      gemm.getAddendMutable().assign(addend);
      gemm.setBeta(APFloat(beta));
    }
    if (op.getPrecision() != elementTypeOf(output))
      gemm.setPrecision(op.getPrecision());
    gemm.setSymmetric(symmetry);
    if (symmetry && hasGrid &&
        gemm.getOutput().getType().getDimSize(2) >= kLeastSideForStrips) {
      gemm.setLower(true);
      MirrorOp::create(builder, output);
    }
    return gemm;
  }

  /// A tall X is never transposed: its GEMMs are.
  void makeGram() {
    GemmOp gemm = buildGemm(x, x, {}, 0, gram, Symmetry::Operands);
    gemm.setTransposeLeft(!op.getWide());
    gemm.setTransposeRight(op.getWide());
    if (op.getTeam())
      builder.run<AllReduceOp>(gram, op.getTeam());
  }

  void makePolynomial(Step step) {
    GemmOp gemm =
        buildGemm(gram, gram, gram, step.b, polynomial, Symmetry::Operands);
    gemm.setTransposeLeft(true);
    gemm.setAlpha(APFloat(step.c));
  }

  /// Multiplies by P without making it, as its diagonal would cost precision.
  /// Rounded matrices no longer commute, so the side matters to the error.
  void applyStep(Value result, Value square, double a, bool fromLeft) {
    buildGemm(fromLeft ? polynomial : square, fromLeft ? square : polynomial,
              square, a, result, Symmetry::Result);
  }

  void addToDiagonal(Value matrices, double value) {
    KernelBuilder kernel(builder, "add_to_diagonal", Domain::Dense);
    Type type = arithmeticTypeFor(elementTypeOf(matrices));
    Value added = convert(
        kernel, kernel.pass(constant(builder, value, builder.getF64Type())),
        type);
    Value sum = arith::AddFOp::create(
        kernel, kernel.load(matrices, Access::Diagonal, type), added);
    kernel.store(convert(kernel, sum, op.getPrecision()), matrices,
                 Access::Diagonal);
    ArrayRef<int64_t> shape = cast<MemRefType>(matrices.getType()).getShape();
    LaunchOp launch = kernel.launchOver(op.getParts());
    launch.setShape(ArrayRef<int64_t>{shape[1], shape[2], 1});
    if (hasGrid)
      launch.setGrid(ArrayRef<int64_t>{1, std::min(shape[2], kMaxPartials)});
  }

  /// X = (aI + square) X
  void apply(Value square, double a) {
    bool isWide = op.getWide();
    buildGemm(isWide ? square : x, isWide ? x : square, a == 0 ? Value() : x, a,
              otherX, std::nullopt);
    std::swap(x, otherX);
  }

  RoutineBuilder &builder;
  OrthogonalizeOp op;
  bool hasGrid;
  Value otherX;
  /// G, Z and Q. Runs of one step use only the first two.
  Value gram, polynomial, product, spare;
};

struct ExpandIteration : RoutinePattern<OrthogonalizeOp> {
  using RoutinePattern::RoutinePattern;

  LogicalResult matchAndRewrite(OrthogonalizeOp op,
                                PatternRewriter &rewriter) const override {
    RoutineBuilder builder(library, op, rewriter.getListener());
    Iteration iteration(builder, target, op);
    ArrayRef<double> rest = op.getCoefficients();
    for (int64_t run : op.getRuns()) {
      SmallVector<Iteration::Step> steps;
      for (; std::ssize(steps) < run; rest = rest.drop_front(3))
        steps.push_back({rest[0], rest[1], rest[2]});
      if (run == 1)
        iteration.runPlain(steps.front());
      else
        iteration.runOnGram(steps);
    }
    rewriter.replaceOp(op, iteration.x);
    return success();
  }
};

struct ExpandOrthogonalize
    : impl::ExpandOrthogonalizePassBase<ExpandOrthogonalize> {
  void runOnOperation() override {
    markAnalysesPreserved<ModuleInfoAnalysis, PlanAnalysis>();
    rewriteRoutines<ExpandIteration>(getOperation());
  }
};

} // namespace
} // namespace sched
} // namespace dtopt
