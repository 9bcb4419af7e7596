"""What to write instead of a function that cannot be traced."""

import re

_OUTSIDE = "Call it outside the compiled code, and pass its result in."
_ADVICE = {
    r"(arg|lex)?sort.*|(arg)?partition|(nan)?(median|percentile|quantile)": (
        f"Nothing that sorts can be compiled. {_OUTSIDE}"
    ),
    r".*fft.*": f"FFTs cannot be compiled. {_OUTSIDE}",
    r".*solve.*|p?inv|lstsq|(slog)?det|cho(lesky|_factor)|qr|lu|svd.*|eig.*|polyfit|roots": (
        f"Solvers and factorisations cannot be compiled. {_OUTSIDE}"
    ),
    r"argwhere|unique.*|(union|intersect|setdiff|setxor)1d|extract|trim_zeros": (
        "The size of its result depends on the data. Use np.where(mask, a, b), or a reduction's "
        "`where=mask`."
    ),
}


def advice(name: str) -> str:
    for pattern, text in _ADVICE.items():
        if re.fullmatch(pattern, name.rpartition(".")[2]):
            return text
    return "Write it with the functions in docs/numpy.md, or call it outside the compiled code."
