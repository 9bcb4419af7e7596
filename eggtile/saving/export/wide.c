/* Arithmetic on sizes that no int64_t holds, in two's complement. LIMBS is enough for all. */
typedef struct {
  uint32_t limb[LIMBS]; /* the least first */
} wide;

static inline wide widen(int64_t x) {
  wide result;
  for (int i = 0; i < LIMBS; i++)
    result.limb[i] = i < 2 ? (uint32_t)((uint64_t)x >> 32 * i) : x < 0 ? UINT32_MAX : 0;
  return result;
}

static inline unsigned wide_bit(const wide *x, int n) { return x->limb[n / 32] >> n % 32 & 1; }

static inline int is_negative(wide x) { return (int)wide_bit(&x, 32 * LIMBS - 1); }

static inline wide inverted(wide x) {
  for (int i = 0; i < LIMBS; i++) x.limb[i] = ~x.limb[i];
  return x;
}

static inline wide wide_add(wide a, wide b) {
  uint64_t carry = 0;
  for (int i = 0; i < LIMBS; i++, carry >>= 32)
    a.limb[i] = (uint32_t)(carry += (uint64_t)a.limb[i] + b.limb[i]);
  return a;
}

static inline wide negated(wide x) { return wide_add(inverted(x), widen(1)); }

static inline wide wide_multiply(wide a, wide b) {
  wide product = widen(0);
  for (int i = 0; i < LIMBS; i++) {
    uint64_t carry = 0;
    for (int j = 0; i + j < LIMBS; j++, carry >>= 32) {
      carry += (uint64_t)a.limb[i] * b.limb[j] + product.limb[i + j];
      product.limb[i + j] = (uint32_t)carry;
    }
  }
  return product;
}

/* Floor division, and 0 unless b > 0. The floor of a negative a / b is ~(~a / b). */
static inline wide wide_divide(wide a, wide b) {
  const wide of = is_negative(a) ? inverted(a) : a, minus = negated(b);
  wide quotient = widen(0), rest = widen(0);
  if (!is_negative(minus)) return quotient;
  for (int n = 32 * LIMBS - 1; n >= 0; n--) {
    rest = wide_add(rest, rest);
    rest.limb[0] |= wide_bit(&of, n);
    const wide less = wide_add(rest, minus);
    if (is_negative(less)) continue;
    rest = less;
    quotient.limb[n / 32] |= (uint32_t)1 << n % 32;
  }
  return is_negative(a) ? inverted(quotient) : quotient;
}

/* The leading 63 bits of a number that is not negative, the last set if any that follow is. */
static inline int64_t leading(wide x, int *dropped) {
  int64_t head = 0;
  *dropped = 0;
  for (int n = 32 * LIMBS - 1; n >= 0; n--) {
    const int full = (int)(head >> 62);
    head = (full ? head : 2 * head) | wide_bit(&x, n);
    *dropped += full;
  }
  return head;
}

static inline int64_t nearest_int64(wide x) {
  int dropped;
  const int64_t head = leading(is_negative(x) ? inverted(x) : x, &dropped);
  return (dropped ? INT64_MAX : head) ^ -(int64_t)is_negative(x);
}

/* Its bits. */
static inline int64_t nearest_float64(wide x) {
  int dropped;
  union {
    double value;
    int64_t bits;
  } result = {(double)leading(is_negative(x) ? negated(x) : x, &dropped)};
  while (dropped--) result.value *= 2;
  if (is_negative(x)) result.value = -result.value;
  return result.bits;
}
