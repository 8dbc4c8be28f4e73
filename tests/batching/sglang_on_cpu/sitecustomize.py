"""Lets SGLang import its GPU kernels where there are none, so that it runs on plain PyTorch."""

import importlib.machinery
import sys
import types


class Kernels(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)

        def missing(*_, **__):
            raise NotImplementedError(f"{self.__name__}.{name} needs a GPU")

        return missing


class Finder:
    def find_spec(self, name, *_):
        wanted = name.partition(".")[0] == "sgl_kernel" and "scalar_type" not in name
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if wanted else None

    def create_module(self, spec):
        return Kernels(spec.name)

    def exec_module(self, _):
        pass


sys.meta_path.insert(0, Finder())
