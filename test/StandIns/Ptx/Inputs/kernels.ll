target triple = "nvptx64-nvidia-cuda"

; With no alignment stated, LLVM declares 4 bytes and loads as if it had 16.
@partials = internal addrspace(3) global [8 x float] poison, align 16
@announced = internal addrspace(3) global i32 poison

; Sums 256 words into the first: warps by shuffles, then their sums by thread 0.
define ptx_kernel void @gather(ptr %array) "nvvm.maxntid"="256" {
entry:
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %address = getelementptr i32, ptr %array, i32 %thread
  %word = load i32, ptr %address
  %value = uitofp i32 %word to float
  br label %fold
fold:
  %distance = phi i32 [16, %entry], [%half, %fold]
  %own = phi float [%value, %entry], [%sum, %fold]
  %other = call float @llvm.nvvm.shfl.sync.bfly.f32(i32 -1, float %own, i32 %distance, i32 31)
  %sum = fadd float %own, %other
  %half = lshr i32 %distance, 1
  %more = icmp ne i32 %half, 0
  br i1 %more, label %fold, label %share
share:
  %warp = lshr i32 %thread, 5
  %partial = getelementptr float, ptr addrspace(3) @partials, i32 %warp
  store float %sum, ptr addrspace(3) %partial
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  %first = icmp eq i32 %thread, 0
  br i1 %first, label %total, label %done
total:
  %all = load <8 x float>, ptr addrspace(3) @partials, align 4
  %result = call float @llvm.vector.reduce.fadd(float 0.0, <8 x float> %all)
  %integer = fptoui float %result to i32
  store i32 %integer, ptr %array
  br label %done
done:
  ret void
}

; Thread 0 tells all the others a number.
define ptx_kernel void @broadcast(ptr %array) "nvvm.reqntid"="128" {
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %first = icmp eq i32 %thread, 0
  br i1 %first, label %tell, label %listen
tell:
  store i32 42, ptr addrspace(3) @announced
  br label %listen
listen:
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  %word = load i32, ptr addrspace(3) @announced
  %address = getelementptr i32, ptr %array, i32 %thread
  store i32 %word, ptr %address
  ret void
}

; Appends a decimal digit each for the block's x, y, z and the thread's z to the
; list whose length is the first word.
define ptx_kernel void @rollCall(ptr %array) {
  %x = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %y = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.y()
  %z = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.z()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.z()
  %thousands = mul i32 %x, 1000
  %hundreds = mul i32 %y, 100
  %tens = mul i32 %z, 10
  %upper = add i32 %thousands, %hundreds
  %lower = add i32 %tens, %thread
  %name = add i32 %upper, %lower
  %length = load i32, ptr %array
  %longer = add i32 %length, 1
  store i32 %longer, ptr %array
  %address = getelementptr i32, ptr %array, i32 %longer
  store i32 %name, ptr %address
  ret void
}

define ptx_kernel void @narrowParameter(i32 %word) {
  ret void
}

define ptx_kernel void @noParameter() {
  ret void
}
