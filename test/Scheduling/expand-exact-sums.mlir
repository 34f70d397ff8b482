// RUN: dtopt-opt %s --dtopt-expand-exact-sums | FileCheck %s
// RUN: sed 's/"cuda"/"cpu"/' %s | dtopt-opt --dtopt-expand-exact-sums | not grep all_to_all

module attributes {dtopt.target = "cuda"} {

// The shard adds its terms, then the co-owners add theirs and share the result.
// CHECK-LABEL: @four_by_three
// CHECK:         %[[SHARD:.*]] = dtsched.group %arg0 shard
// CHECK:         %[[OTHERS:.*]] = dtsched.group %arg0 co_owners
// CHECK:         %[[DONE:.*]] = dtsched.async {
// CHECK:           dtsched.all_to_all %{{.*}} into %[[TERMS:.*]] in %[[SHARD]]
// CHECK:           dtsched.launch @add_terms.bf16(%[[TERMS]], %c4
// CHECK:           dtsched.all_to_all %{{.*}} into %[[TERMS:.*]] in %[[OTHERS]]
// CHECK:           dtsched.launch @add_terms.bf16(%[[TERMS]], %c3
// CHECK-NEXT:      dtsched.all_gather {{.*}} in %[[OTHERS]]
// CHECK-NEXT:      dtsched.wait
// CHECK-NEXT:    }
// CHECK-NEXT:    dtsched.keep %[[DONE]]
func.func @four_by_three(%bucket: !dtsched.bucket) attributes {dtsched.routine = ""} {
  %gradients = dtsched.buffer %bucket gradients : memref<?xbf16>
  %segments = dtsched.segments %bucket shard
  %shard = dtsched.group %bucket shard
  %others = dtsched.group %bucket co_owners
  %sum = dtsched.reduce_scatter_v %gradients by %segments in %shard then %others
      {even, sizes = array<i64: 4, 3>, wire = bf16} : memref<?xbf16>
  dtsched.keep %sum with %bucket gradients
  return
}

// Uneven segments are not the slices that were summed, so those go to their owners.
// CHECK-LABEL: @uneven
// CHECK:         dtsched.all_to_all {{.*}} in %[[SHARD:[0-9]+]]
// CHECK:         dtsched.all_to_all_v {{.*}} in %[[SHARD]]
func.func @uneven(%bucket: !dtsched.bucket) attributes {dtsched.routine = ""} {
  %gradients = dtsched.buffer %bucket gradients : memref<?xbf16>
  %segments = dtsched.segments %bucket shard
  %shard = dtsched.group %bucket shard
  %sum = dtsched.reduce_scatter_v %gradients by %segments in %shard
      {sizes = array<i64: 4, 1>, wire = bf16} : memref<?xbf16>
  dtsched.wait %sum
  return
}

// Two terms are rounded once anyway.
// CHECK-LABEL: @pair
// CHECK:         dtsched.reduce_scatter_v
func.func @pair(%bucket: !dtsched.bucket) attributes {dtsched.routine = ""} {
  %gradients = dtsched.buffer %bucket gradients : memref<?xbf16>
  %segments = dtsched.segments %bucket shard
  %shard = dtsched.group %bucket shard
  %sum = dtsched.reduce_scatter_v %gradients by %segments in %shard
      {even, sizes = array<i64: 2, 1>, wire = bf16} : memref<?xbf16>
  dtsched.wait %sum
  return
}

// CHECK: dtsched.kernel @add_terms.bf16 dense
// CHECK:   dtsched.sum_rows {{.*}} : <bf16, whole> to f32
}
