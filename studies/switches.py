"""Turning mechanisms off and moving tuned constants, by patching the source while a study runs."""

import sys
from contextlib import ExitStack, contextmanager
from importlib import import_module
from unittest.mock import patch


def value_of(target):
    module, _, name = target.rpartition(".")
    return getattr(import_module(f"oblong.{module}"), name)


@contextmanager
def patched(changes):
    """``changes`` maps "package.module.name" to a value. Modules that import the name follow."""
    with ExitStack() as stack:
        for target, value in changes.items():
            module, _, name = f"oblong.{target}".rpartition(".")
            before, package = value_of(target), module.rpartition(".")[0]
            for path, other in list(sys.modules.items()):
                is_shared = path.startswith(package) and not name.startswith("_")
                if path == module or (is_shared and getattr(other, name, None) is before):
                    stack.enter_context(patch.object(other, name, value))
        yield


def ablate(score, mechanisms):
    """``score()`` as shipped, without each mechanism, and without them all."""
    everything = {key: value for changes in mechanisms.values() for key, value in changes.items()}
    for name, changes in {"nothing": {}, **mechanisms, "all of these": everything}.items():
        with patched(changes):
            yield {"without": name} | score()


def vary(score, constants):
    """``score()`` with each constant halved, and doubled."""
    yield {"constant": "as shipped"} | score()
    for target in constants:
        value, scores = value_of(target), []
        for changed in (max(value // 2, 1) if isinstance(value, int) else value / 2, value * 2):
            with patched({target: changed}):
                scores.append(score())
        pairs = {key: f"{scores[0][key]} / {scores[1][key]}" for key in scores[0]}
        yield {"constant": target.partition(".")[2]} | pairs
