import os
import pickle

import eggtile as et
from tests.saved import FOLDER, PICKLE, SAMPLES, objects

os.chdir(FOLDER)
for name, (function, inputs, options, expression) in SAMPLES.items():
    if not (path := FOLDER / f"{name}.eggtile").exists():
        tensors = {key: et.tensor(key, x.shape, x.dtype) for key, x in inputs.items()}
        et.optimize(expression() if expression else function(**tensors), **options).save(path)
if not PICKLE.exists():
    PICKLE.write_bytes(pickle.dumps(objects()))
