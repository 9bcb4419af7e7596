from tests.runtime.cuda.conftest import gpu, mock  # noqa: F401
