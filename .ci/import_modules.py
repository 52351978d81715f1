"""Import the modules given as arguments in an environment without extras, and exit with an error if any fails."""

import sys
from importlib import import_module
from importlib.util import find_spec

OPTIONAL_PACKAGES = ("av", "dask", "distributed", "sklearn", "torch", "transformers")
# Modules that may import these optional packages at the top. Every other module imports without the extras, which
# shows that these are imported lazily.
LAZY_MODULES = {"eigenlens.features.inference.torch_network": {"torch", "transformers"}}


def main(modules):
    if installed := list(filter(find_spec, OPTIONAL_PACKAGES)):
        sys.exit(f"expected the base install, but {installed} are installed")
    failures = [f"{module}: in LAZY_MODULES, but not in the wheel" for module in LAZY_MODULES.keys() - set(modules)]
    for module in modules:
        try:
            import_module(module)
        except Exception as error:
            if not (isinstance(error, ModuleNotFoundError) and error.name in LAZY_MODULES.get(module, ())):
                failures.append(f"{module}: {error!r}")
    if failures:
        sys.exit("\n".join(failures))
    print(f"{len(modules) - len(LAZY_MODULES)} modules import without extras; lazily imported: {list(LAZY_MODULES)}")


if __name__ == "__main__":
    main(sys.argv[1:])
