// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Creates the mesh and group ops, along axes wherever the ranks allow it.

#include "Declarations.h"

#include "dtopt/Support/Limits.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace dtopt::foreign {

std::optional<int64_t> countRanks(ArrayRef<Axis> axes) {
  int64_t count = 1;
  for (const Axis &axis : axes) {
    if (axis.size < 1 || axis.size > kMaxRanks / count)
      return std::nullopt;
    count *= axis.size;
  }
  return count;
}

Declarations::Declarations(ModuleOp module, const ModuleInfo *original,
                           int64_t ranks)
    : module(module), original(original), givenRanks(ranks) {
  if (!original)
    return;
  mesh = original->mesh;
  for (StringRef name :
       MeshOp(original->meshOp).getAxisNames().getAsValueRange<StringAttr>())
    names.push_back(name.str());
}

void Declarations::offerMesh(ArrayRef<Axis> axes, Location loc) {
  if (hasMesh() || axes.empty() || !countRanks(axes))
    return;
  std::vector<int64_t> sizes;
  for (const Axis &axis : axes) {
    bool isTaken = llvm::is_contained(names, axis.name);
    names.push_back(axis.name +
                    (isTaken ? "." + llvm::utostr(sizes.size()) : ""));
    sizes.push_back(axis.size);
  }
  mesh = Mesh(sizes);
  auto builder = OpBuilder::atBlockBegin(module.getBody());
  MeshOp::create(builder, loc,
                 builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(names)),
                 builder.getDenseI64ArrayAttr(sizes), Attribute(), Attribute(),
                 Attribute());
}

int64_t Declarations::chooseSize(int64_t least) {
  if (hasMesh())
    return mesh.worldSize();
  isGuessed = givenRanks == 0;
  return isGuessed ? least : givenRanks;
}

FlatSymbolRefAttr Declarations::declare(StringRef name, Group layout) {
  OpBuilder builder(module.getContext());
  ArrayAttr axes, instances;
  if (layout.isListed())
    instances = builder.getArrayAttr(
        llvm::map_to_vector(layout.getLists(), [&](ArrayRef<Rank> ranks) {
          return Attribute(builder.getDenseI64ArrayAttr(ranks));
        }));
  else
    axes = builder.getStrArrayAttr(
        llvm::map_to_vector(layout.getAxes(), [&](int64_t axis) {
          return StringRef(names[axis]);
        }));
  auto group = GroupOp::create(
      builder, (*module.getOps<MeshOp>().begin()).getLoc(),
      builder.getStringAttr(name), axes, RanksAttr(), instances);
  if (!symbols)
    symbols.emplace(module);
  auto reference = FlatSymbolRefAttr::get(symbols->insert(group));
  layouts[reference] = std::make_unique<Group>(std::move(layout));
  return reference;
}

FlatSymbolRefAttr Declarations::along(const std::vector<int64_t> &axes) {
  FlatSymbolRefAttr &group = byAxes[axes];
  if (!group) {
    auto own = llvm::map_to_vector(axes, [&](int64_t at) { return names[at]; });
    group = declare(axes.empty() ? "alone" : llvm::join(own, "."),
                    Group::alongAxes(mesh, axes, RankSet::all(mesh)));
  }
  return group;
}

/// A group along axes has a name that users know, and needs few traced ranks.
std::optional<std::vector<int64_t>>
Declarations::findAxes(const Instances &instances) const {
  // Positions count through the last axis first.
  std::vector<int64_t> axes;
  const std::vector<Rank> &first = instances.front();
  for (size_t position = 1; position < first.size();) {
    auto all = llvm::seq<int64_t>(0, std::ssize(names));
    auto axis = llvm::find_if(all, [&](int64_t one) {
      return mesh.coordinate(first[position], one) !=
             mesh.coordinate(first[0], one);
    });
    if (llvm::is_contained(axes, *axis))
      return std::nullopt;
    axes.insert(axes.begin(), *axis);
    position *= mesh.axisSize(*axis);
  }
  Group layout = Group::alongAxes(mesh, axes, RankSet::all(mesh));
  if (layout.size(0) * std::ssize(instances) != mesh.worldSize() ||
      !llvm::all_of(instances, [&](const std::vector<Rank> &ranks) {
        return layout.members(ranks.front()) == ranks;
      }))
    return std::nullopt;
  return axes;
}

/// "0_1.2_3", as far as that stays short.
static std::string nameInstances(const Instances &instances) {
  constexpr size_t kLongest = 24;
  std::string name = "ranks";
  for (const std::vector<Rank> &ranks : instances)
    for (Rank rank : ranks) {
      if (name.size() > kLongest)
        return name + ".etc";
      name += (rank == ranks.front() ? "." : "_") + llvm::itostr(rank);
    }
  return name;
}

FlatSymbolRefAttr Declarations::listed(const Instances &instances) {
  Instances sorted = instances;
  llvm::sort(sorted);
  if (std::optional<std::vector<int64_t>> axes = findAxes(sorted))
    return along(*axes);
  FlatSymbolRefAttr &group = byInstances[sorted];
  if (!group)
    group = declare(nameInstances(sorted), Group::fromLists(sorted));
  return group;
}

FlatSymbolRefAttr Declarations::communicator(StringRef name,
                                             const Instances &instances) {
  auto all = llvm::seq<int64_t>(0, std::ssize(names));
  std::optional axes = instances.empty()
                           ? std::vector<int64_t>(all.begin(), all.end())
                           : findAxes(instances);
  return declare(name, axes ? Group::alongAxes(mesh, *axes, RankSet::all(mesh))
                            : Group::fromLists(instances));
}

const Group *Declarations::findLayout(FlatSymbolRefAttr group) const {
  if (auto own = layouts.find(group); own != layouts.end())
    return own->second.get();
  const GroupInfo *declared = original ? original->findGroup(group) : nullptr;
  return declared ? &declared->layout : nullptr;
}

} // namespace dtopt::foreign
