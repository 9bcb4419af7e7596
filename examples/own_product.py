"""A product routine of your own, which one rule gives whatever epilogue follows it."""

from pathlib import Path

import numpy as np

import eggtile as et


def for_cpu(call):
    """A task for each row. It sums 16 columns at a time in a vector."""
    (m, k), (_, n) = (x.shape for x in call.inputs)
    body = f"""
      %start = mul i64 %task, {k}
      %row = getelementptr float, ptr %input0, i64 %start
      br label %columns
    columns:
      %j = phi i64 [0, %entry], [%j.next, %done]
      br label %depth
    depth:
      %k = phi i64 [0, %columns], [%k.next, %depth]
      %sum = phi <16 x float> [zeroinitializer, %columns], [%sum.next, %depth]
      %a.at = getelementptr float, ptr %row, i64 %k
      %b.at = getelementptr [{n} x float], ptr %input1, i64 %k, i64 %j
      %a = load <1 x float>, ptr %a.at, align 4
      %b = load <16 x float>, ptr %b.at, align 4
      %as = shufflevector <1 x float> %a, <1 x float> poison, <16 x i32> zeroinitializer
      %terms = fmul contract <16 x float> %as, %b
      %sum.next = fadd contract <16 x float> %sum, %terms
      %k.next = add i64 %k, 1
      %k.more = icmp ult i64 %k.next, {k}
      br i1 %k.more, label %depth, label %done
    done:
      {call.store(["%task", "%j"], "%sum.next", lanes=16)}
      %j.next = add i64 %j, 16
      %j.more = icmp ult i64 %j.next, {n}
      br i1 %j.more, label %columns, label %end
    end:
      ret void
    """
    return call.kernel(body, tasks=m)


def for_gpu(call):
    """A block for each row, and a thread for each column."""
    (m, k), (_, n) = (x.shape for x in call.inputs)
    body = f"""
    const i64 i = blockIdx.x;
    for (i64 j = threadIdx.x; j < {n}; j += 128) {{
      float sum = 0;
      for (i64 k = 0; k < {k}; k++) sum += input0[i * {k} + k] * input1[k * {n} + j];
      {call.store(["i", "j"], "sum")}
    }}
    """
    return call.kernel(body, tasks=m, threads=128)


def seconds(a, b):
    return 1e-7 + a.shape[0] * a.shape[1] * b.shape[1] / 2e10


row_product = et.Operation("RowProduct", np.matmul, cost=seconds, llvm=for_cpu, cuda=for_gpu)
RULES = Path(__file__).with_suffix(".egg")


def layer(x, w, bias, residual):
    hidden = x @ w + bias
    return np.maximum(hidden, 0) + residual, hidden > 0


def main():
    random = np.random.default_rng(0)
    args = [random.standard_normal(s, "float32") for s in ((50, 40), (40, 32), (32,), (50, 32))]
    compiled = et.jit(layer, rules=RULES, operations=row_product, force="row-product")
    for got, want in zip(compiled(*args), layer(*args), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)
    print(compiled.program(*args).explain())


if __name__ == "__main__":
    main()
