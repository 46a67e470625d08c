"""Runs a program that a model wrote. It gets no imports, so no files, clock or network, and little fuel and memory."""

from typing import Annotated

import wasmtime
from pydantic import Field

from stepward import ToolError, tool

#: About one unit for each instruction.
FUEL = 100_000_000
MEMORY_BYTES = 16 * 1024 * 1024


@tool(effect="read", timeout=20)
def run_wasm(
    program: Annotated[str, Field(max_length=20_000)],
    arguments: Annotated[tuple[Annotated[int, Field(ge=-(2**63), lt=2**63)], ...], Field(max_length=16)] = (),
) -> int:
    """Run a WebAssembly module, and return what its function `main` returns.

    Args:
        program: The module, in the text format. It imports nothing, and exports `main`, from i64s to one i64.
        arguments: The parameters of `main`.
    """
    config = wasmtime.Config()
    config.consume_fuel = True
    # These features have memory of their own, which the store's limit does not count.
    config.wasm_threads = config.wasm_multi_memory = False
    store = wasmtime.Store(wasmtime.Engine(config))
    store.set_fuel(FUEL)
    store.set_limits(memory_size=MEMORY_BYTES, table_elements=10_000, instances=1, tables=1, memories=1)
    try:
        module = wasmtime.Module(store.engine, wasmtime.wat2wasm(program))
        if module.imports:
            raise ToolError("the program may import nothing")
        main = wasmtime.Instance(store, module, []).exports(store).get("main")
        if not isinstance(main, wasmtime.Func) or _signature(main, store) != (["i64"] * len(arguments), ["i64"]):
            raise ToolError(f"the program must export a function main, from {len(arguments)} i64s to one i64")
        return main(store, *arguments)
    except (wasmtime.Trap, wasmtime.WasmtimeError) as error:
        if store.get_fuel() == 0:
            raise ToolError(f"the program ran out of fuel, after about {FUEL:,} instructions") from None
        raise ToolError(f"the program failed: {str(error)[-500:].strip()}") from None


def _signature(function: wasmtime.Func, store: wasmtime.Store) -> tuple[list[str], list[str]]:
    kind = function.type(store)
    return list(map(str, kind.params)), list(map(str, kind.results))
