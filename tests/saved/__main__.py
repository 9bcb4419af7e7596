import os

import eggtile as et
from tests.saved import FOLDER, SAMPLES

os.chdir(FOLDER)
for name, (function, inputs, shapes, options) in SAMPLES.items():
    if not (path := FOLDER / f"{name}.eggtile").exists():
        tensors = {k: et.tensor(k, shapes.get(k, x.shape), x.dtype) for k, x in inputs.items()}
        et.optimize(function(**tensors), **options).save(path)
