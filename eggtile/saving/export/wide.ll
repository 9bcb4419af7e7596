; Arithmetic on sizes that no i64 holds. iWIDE stands for a type that holds them all.

define internal iWIDE @export.wide.add(iWIDE %a, iWIDE %b) nounwind {
  %sum = add iWIDE %a, %b
  ret iWIDE %sum
}

define internal iWIDE @export.wide.multiply(iWIDE %a, iWIDE %b) nounwind {
  %product = mul iWIDE %a, %b
  ret iWIDE %product
}

; Floor division, and 0 unless b > 0. The floor of a negative a / b is ~(~a / b).
define internal iWIDE @export.wide.divide(iWIDE %a, iWIDE %b) nounwind {
  %usable = icmp sgt iWIDE %b, 0
  %by = select i1 %usable, iWIDE %b, iWIDE 1
  %negative = icmp slt iWIDE %a, 0
  %sign = sext i1 %negative to iWIDE
  %of = xor iWIDE %a, %sign
  %quotient = udiv iWIDE %of, %by
  %floor = xor iWIDE %quotient, %sign
  %result = select i1 %usable, iWIDE %floor, iWIDE 0
  ret iWIDE %result
}

define internal i64 @export.nearest.int64(iWIDE %x) nounwind {
  %low = trunc iWIDE %x to i64
  %back = sext i64 %low to iWIDE
  %fits = icmp eq iWIDE %back, %x
  %negative = icmp slt iWIDE %x, 0
  %end = select i1 %negative, i64 -9223372036854775808, i64 9223372036854775807
  %result = select i1 %fits, i64 %low, i64 %end
  ret i64 %result
}

; Its bits. The leading 63 are converted, the last of them set if any that follow is.
define internal i64 @export.nearest.float64(iWIDE %x) nounwind {
entry:
  %negative = icmp slt iWIDE %x, 0
  %negated = sub iWIDE 0, %x
  %magnitude = select i1 %negative, iWIDE %negated, iWIDE %x
  br label %halve
halve:
  %head = phi iWIDE [ %magnitude, %entry ], [ %shorter, %halve ]
  %dropped = phi i64 [ 0, %entry ], [ %more, %halve ]
  %half = lshr iWIDE %head, 1
  %last = and iWIDE %head, 1
  %shorter = or iWIDE %half, %last
  %more = add i64 %dropped, 1
  %fits = icmp ule iWIDE %head, 9223372036854775807
  br i1 %fits, label %convert, label %halve
convert:
  %low = trunc iWIDE %head to i64
  %low.negated = sub i64 0, %low
  %signed = select i1 %negative, i64 %low.negated, i64 %low
  %value = sitofp i64 %signed to double
  %unscaled = bitcast double %value to i64
  %exponent = shl i64 %dropped, 52
  %bits = add i64 %unscaled, %exponent
  ret i64 %bits
}
