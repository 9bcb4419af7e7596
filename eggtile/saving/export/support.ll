; What every exported object has: arithmetic on sizes, and the way to the caller's parallel-for.

declare { i64, i1 } @llvm.smul.with.overflow.i64(i64, i64)

define internal i64 @export.add(i64 %a, i64 %b) nounwind {
  %sum = add i64 %a, %b
  ret i64 %sum
}

; A product that overflows is the greatest i64, which is out of range.
define internal i64 @export.multiply(i64 %a, i64 %b) nounwind {
  %both = call { i64, i1 } @llvm.smul.with.overflow.i64(i64 %a, i64 %b)
  %product = extractvalue { i64, i1 } %both, 0
  %wrapped = extractvalue { i64, i1 } %both, 1
  %result = select i1 %wrapped, i64 9223372036854775807, i64 %product
  ret i64 %result
}

define internal i64 @export.least(i64 %a, i64 %b) nounwind {
  %first = icmp slt i64 %a, %b
  %result = select i1 %first, i64 %a, i64 %b
  ret i64 %result
}

; Floor division, and 0 unless b > 0. The floor of a negative a / b is ~(~a / b).
define internal i64 @export.divide(i64 %a, i64 %b) nounwind {
  %usable = icmp sgt i64 %b, 0
  %by = select i1 %usable, i64 %b, i64 1
  %sign = ashr i64 %a, 63
  %of = xor i64 %a, %sign
  %quotient = udiv i64 %of, %by
  %floor = xor i64 %quotient, %sign
  %result = select i1 %usable, i64 %floor, i64 0
  ret i64 %result
}

; The task, its operands, its count of tiles, the tiles in a chunk, and the next chunk to claim.
%export.job = type { ptr, ptr, i64, i64, i32 }

; The kernels' `Parallel`. `pool` holds the caller's parallel-for, or null, and its context.
define internal void @export.parallel(ptr %pool, ptr %task, ptr %operands, i64 %count, i64 %grain, i64 %threads) nounwind {
entry:
  %job = alloca %export.job, align 64
  %parallel = load ptr, ptr %pool
  %empty = icmp slt i64 %count, 1
  br i1 %empty, label %done, label %choose
choose:
  %absent = icmp eq ptr %parallel, null
  %brief = icmp sle i64 %count, %grain
  %either = or i1 %absent, %brief
  %single = icmp sle i64 %threads, 1
  %alone = or i1 %either, %single
  br i1 %alone, label %serial, label %share
serial:
  call void %task(ptr %operands, i64 0, i64 %count, i64 0)
  br label %done
share:
  ; About eight chunks for each thread, so that one that starts late holds nobody up.
  %wanted = shl i64 %threads, 3
  %last = sub i64 %count, 1
  %below = udiv i64 %last, %wanted
  %even = add i64 %below, 1
  %fine = icmp slt i64 %even, %grain
  %chunk = select i1 %fine, i64 %grain, i64 %even
  %others = udiv i64 %last, %chunk
  %chunks = add i64 %others, 1
  %most = call i64 @export.least(i64 %chunks, i64 %threads)
  %workers = trunc i64 %most to i32
  %with.task = insertvalue %export.job zeroinitializer, ptr %task, 0
  %with.operands = insertvalue %export.job %with.task, ptr %operands, 1
  %with.count = insertvalue %export.job %with.operands, i64 %count, 2
  %whole = insertvalue %export.job %with.count, i64 %chunk, 3
  store %export.job %whole, ptr %job
  %second = getelementptr ptr, ptr %pool, i32 1
  %context = load ptr, ptr %second
  call void %parallel(ptr %context, ptr @export.work, ptr %job, i32 %workers)
  br label %done
done:
  ret void
}

; The header's `eggtile_task`. It claims chunks until none is left, with scratch memory of its own.
define internal void @export.work(ptr %job, i32 %i) nounwind {
entry:
  %task = load ptr, ptr %job
  %operands.at = getelementptr %export.job, ptr %job, i32 0, i32 1
  %operands = load ptr, ptr %operands.at
  %count.at = getelementptr %export.job, ptr %job, i32 0, i32 2
  %count = load i64, ptr %count.at
  %chunk.at = getelementptr %export.job, ptr %job, i32 0, i32 3
  %chunk = load i64, ptr %chunk.at
  %next = getelementptr %export.job, ptr %job, i32 0, i32 4
  %worker = zext i32 %i to i64
  br label %claim
claim:
  %claimed = atomicrmw add ptr %next, i32 1 monotonic
  %number = zext i32 %claimed to i64
  %begin = mul i64 %number, %chunk
  %left = icmp slt i64 %begin, %count
  br i1 %left, label %work, label %done
work:
  %after = add i64 %begin, %chunk
  %end = call i64 @export.least(i64 %after, i64 %count)
  call void %task(ptr %operands, i64 %begin, i64 %end, i64 %worker)
  br label %claim
done:
  ret void
}
