"""Programs with library steps, wherever a program runs."""

import pickle
import zipfile

import numpy as np
import pytest
import scipy.sparse

import eggtile as et
from eggtile.errors import Unsupported
from tests.frontends.numpy.library.test_declared import ranks
from tests.runtime.cuda.conftest import gpu  # noqa: F401
from tests.saved import X, steps
from tests.saved.test_format import same


@pytest.fixture(scope="module")
def program():
    return et.optimize(steps(et.tensor("x", ("n", 6))))


def test_it_is_saved_by_name_and_pickled(program, tmp_path):
    program.save(tmp_path / "saved")
    with zipfile.ZipFile(tmp_path / "saved") as file:
        assert b"numpy.fft:rfft" in file.read("program.json")
    for each in program, et.load(tmp_path / "saved"), pickle.loads(pickle.dumps(program)):
        same(each(x=X[1:]), steps(X[1:]))


def test_explain_and_the_report_list_each_step(program, tmp_path):
    program.report(tmp_path / "report.html")
    for text in program.explain(), (tmp_path / "report.html").read_text():
        assert all(f"numpy.{name}" in text for name in ("fft.rfft", "fft.irfft", "unique"))


def test_export_names_the_steps(program, tmp_path):
    with pytest.raises(Unsupported, match=r"(?s)numpy.fft.rfft.*numpy.unique"):
        program.export(tmp_path / "it")
    assert not [*tmp_path.iterdir()]


def test_a_users_step_is_saved_if_its_name_finds_it(tmp_path):
    x = et.tensor("x", 6)
    et.optimize(ranks(x)).save(tmp_path / "saved")
    same(et.load(tmp_path / "saved")(x=X[0]), ranks(X[0]))
    with pytest.raises(Unsupported, match="<lambda>"):
        et.optimize(et.step(lambda x: x + 1)(x)).save(tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_a_program_holds_a_sparse_matrix_as_arrays(tmp_path):
    matrix = scipy.sparse.coo_array(X * (X > 0))
    et.jit(lambda x: matrix @ x).program(X[0]).save(tmp_path / "saved")
    same(et.load(tmp_path / "saved")(x=X[1]), matrix @ X[1])


def test_on_a_gpu_steps_run_on_the_host(gpu):  # noqa: F811
    program = et.optimize(steps(et.tensor("x", X.shape)), "cuda" if gpu else "cuda-sm80")
    same(program(x=X), steps(X))
    assert "to the host" in program.explain()
    failing = et.optimize(np.linalg.cholesky(et.tensor("x", (6, 6)) * 2), program.target)
    with pytest.raises(np.linalg.LinAlgError):
        failing(x=-np.eye(6, dtype="float32"))
    same(failing(x=np.eye(6, dtype="float32") / 2), np.eye(6, dtype="float32"))
