import inspect

import numpy as np
import pandas as pd

import oblong


def test_reading_attributes_changes_nothing():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["x", "y"])
    model = oblong.fit("y ~ x", table)
    method, state = model.method, dict(vars(model.method))
    assert model.estimator_.coef_ is model.coef_
    assert model.method is method
    assert vars(method) == state


def test_each_method_of_new_rows_declares_what_it_reads(choice):
    estimator, roles = choice.estimator, {"y", *choice.estimator.accepts.roles}
    for name, method in inspect.getmembers(type(estimator), inspect.isfunction):
        parameters = [*inspect.signature(method).parameters][1:]
        if parameters[:1] == ["X"] and not name.startswith("_") and "fit" not in name:
            taken = {"weights" if each == "sample_weight" else each for each in parameters}
            declared = set(estimator.row_methods[name])
            assert declared - {"weights"} <= taken or name == "marginal_effects", name
            assert taken & roles - {"y"} <= declared, name
