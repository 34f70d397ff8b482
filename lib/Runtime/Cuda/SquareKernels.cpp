#include "SquareKernels.h"

#include <array>
#include <string_view>

namespace dtopt::runtime::cuda {

/// A tile passes through shared memory, so that reads and writes both go along
/// rows. Its rows there have one element more, against bank conflicts.
static constexpr std::string_view kTemplate = R"(
.visible .entry mirror_{type}(.param .u64 matrices, .param .u64 side, .param .u64 strip)
{
  .reg .pred %p;
  .reg .b32 %r;
  .reg .b64 %base, %n, %w, %top, %left, %x, %y, %a, %b, %at, %tile;
  .reg .b{bits} %v;
  .shared .align 8 .b8 tile_{type}[8448];
  ld.param.u64 %base, [matrices];
  cvta.to.global.u64 %base, %base;
  ld.param.u64 %n, [side];
  ld.param.u64 %w, [strip];
  mov.u32 %r, %ctaid.y;
  mul.wide.u32 %top, %r, 32;
  mov.u32 %r, %ctaid.x;
  mul.wide.u32 %left, %r, 32;
  div.u64 %a, %top, %w;
  div.u64 %b, %left, %w;
  setp.le.u64 %p, %a, %b;
  @%p bra done;
  mov.u32 %r, %ctaid.z;
  cvt.u64.u32 %a, %r;
  mul.lo.u64 %a, %a, %n;
  mul.lo.u64 %a, %a, %n;
  mad.lo.u64 %base, %a, {bytes}, %base;
  mov.u64 %tile, tile_{type};
  mov.u32 %r, %tid.x;
  cvt.u64.u32 %y, %r;
  and.b64 %x, %y, 31;
  shr.u64 %y, %y, 5;
read:
  add.u64 %a, %top, %y;
  setp.ge.u64 %p, %a, %n;
  @%p bra turn;
  add.u64 %b, %left, %x;
  mad.lo.u64 %at, %a, %n, %b;
  mad.lo.u64 %at, %at, {bytes}, %base;
  ld.global.b{bits} %v, [%at];
  mad.lo.u64 %at, %y, 33, %x;
  mad.lo.u64 %at, %at, {bytes}, %tile;
  st.shared.b{bits} [%at], %v;
  add.u64 %y, %y, 8;
  setp.lt.u64 %p, %y, 32;
  @%p bra read;
turn:
  bar.sync 0;
  and.b64 %y, %y, 7;
  add.u64 %b, %top, %x;
  setp.ge.u64 %p, %b, %n;
  @%p bra done;
write:
  mad.lo.u64 %at, %x, 33, %y;
  mad.lo.u64 %at, %at, {bytes}, %tile;
  ld.shared.b{bits} %v, [%at];
  add.u64 %a, %left, %y;
  mad.lo.u64 %at, %a, %n, %b;
  mad.lo.u64 %at, %at, {bytes}, %base;
  st.global.b{bits} [%at], %v;
  add.u64 %y, %y, 8;
  setp.lt.u64 %p, %y, 32;
  @%p bra write;
done:
  ret;
}

.visible .entry shift_{type}(.param .u64 matrices, .param .u64 side, .param .f64 value)
{
  .reg .pred %p;
  .reg .b32 %r, %s, %t;
  .reg .b64 %base, %n, %i, %at;
  .reg .b{bits} %v;
  .reg .f32 %f, %g;
  .reg .f64 %value;
  ld.param.u64 %base, [matrices];
  cvta.to.global.u64 %base, %base;
  ld.param.u64 %n, [side];
  ld.param.f64 %value, [value];
  cvt.rn.f32.f64 %g, %value;
  mov.u32 %r, %ctaid.x;
  mov.u32 %s, %ntid.x;
  mov.u32 %t, %tid.x;
  mad.lo.u32 %r, %r, %s, %t;
  cvt.u64.u32 %i, %r;
  setp.ge.u64 %p, %i, %n;
  @%p bra done;
  mov.u32 %r, %ctaid.y;
  cvt.u64.u32 %at, %r;
  mad.lo.u64 %at, %at, %n, %i;
  mad.lo.u64 %at, %at, %n, %i;
  mad.lo.u64 %at, %at, {bytes}, %base;
  ld.global.b{bits} %v, [%at];
  {add}
  st.global.b{bits} [%at], %v;
done:
  ret;
}
)";

std::string writeSquareKernels() {
  using Fields = std::array<std::string_view, 4>;
  constexpr Fields kHoles = {"{add}", "{type}", "{bits}", "{bytes}"};
  constexpr std::string_view kAddNarrow =
      "cvt.f32.{type} %f, %v; add.rn.f32 %f, %f, %g; cvt.rn.{type}.f32 %v, %f;";
  std::string image = ".version 7.1\n.target sm_80\n.address_size 64\n";
  for (const Fields &fields :
       {Fields{kAddNarrow, "f16", "16", "2"},
        Fields{kAddNarrow, "bf16", "16", "2"},
        Fields{"add.rn.f32 %v, %v, %g;", "f32", "32", "4"},
        Fields{"add.rn.f64 %v, %v, %value;", "f64", "64", "8"}}) {
    image += kTemplate;
    for (size_t hole = 0; hole < kHoles.size(); ++hole)
      for (size_t at = 0;
           (at = image.find(kHoles[hole], at)) != std::string::npos;)
        image.replace(at, kHoles[hole].size(), fields[hole]);
  }
  return image;
}

} // namespace dtopt::runtime::cuda
