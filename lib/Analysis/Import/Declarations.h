// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Declares, in the verifier's copy, the mesh and the groups that other
// dialects' ops imply.

#ifndef DTOPT_LIB_ANALYSIS_IMPORT_DECLARATIONS_H
#define DTOPT_LIB_ANALYSIS_IMPORT_DECLARATIONS_H

#include "dtopt/Dialect/ModuleInfo.h"

#include <map>

namespace dtopt::foreign {

using Instances = std::vector<std::vector<Rank>>;

struct Axis {
  std::string name;
  int64_t size;
};

/// The product of the sizes, unless a mesh cannot have them.
std::optional<int64_t> countRanks(llvm::ArrayRef<Axis> axes);

class Declarations {
public:
  /// `original` is the ModuleInfo of the module that was copied, if it has one.
  /// `ranks` is the job's size as the user gave it, or 0.
  Declarations(mlir::ModuleOp module, const ModuleInfo *original,
               int64_t ranks);

  bool hasMesh() const { return !names.empty(); }
  const Mesh &getMesh() const { return mesh; }
  /// The first mesh stays, and so do axes that are too large.
  void offerMesh(llvm::ArrayRef<Axis> axes, mlir::Location loc);
  /// The size of a job that the module does not state. Unless the user has, it
  /// is `least`, and the verdict says so.
  int64_t chooseSize(int64_t least);
  bool isSizeGuessed() const { return isGuessed; }

  /// The same group for the same axes.
  mlir::FlatSymbolRefAttr along(const std::vector<int64_t> &axes);
  /// The same group for the same instances, whose ranks must be distinct and on
  /// the mesh.
  mlir::FlatSymbolRefAttr listed(const Instances &instances);
  /// A group whose ops match those of no other. Without instances it has all
  /// ranks.
  mlir::FlatSymbolRefAttr communicator(llvm::StringRef name,
                                       const Instances &instances = {});
  /// Null for a name that is not a group's.
  const Group *findLayout(mlir::FlatSymbolRefAttr group) const;

  mlir::ModuleOp module;

private:
  mlir::FlatSymbolRefAttr declare(llvm::StringRef name, Group layout);
  std::optional<std::vector<int64_t>>
  findAxes(const Instances &instances) const;

  const ModuleInfo *original;
  int64_t givenRanks;
  bool isGuessed = false;
  Mesh mesh;
  std::vector<std::string> names;
  std::optional<mlir::SymbolTable> symbols;
  std::map<std::vector<int64_t>, mlir::FlatSymbolRefAttr> byAxes;
  std::map<Instances, mlir::FlatSymbolRefAttr> byInstances;
  llvm::DenseMap<mlir::Attribute, std::unique_ptr<Group>> layouts;
};

} // namespace dtopt::foreign

#endif // DTOPT_LIB_ANALYSIS_IMPORT_DECLARATIONS_H
