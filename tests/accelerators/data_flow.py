"""Find the operations of a lowered program whose course depends on its arguments.

`lax.platform_dependent` lowers to a `case` on a constant, and the dense form puts such constants
into conditions. A compiler drops those, so a search of the text would find too much.
"""

INDEXING = {"stablehlo.gather", "stablehlo.scatter"}


def slow_operations(lowered):
    """The names of its gathers and scatters, and of the loops and branches that data steers."""
    module = lowered.compiler_ir("stablehlo")
    defined = (each for each in module.body if each.operation.name == "func.func")
    functions = {each.attributes["sym_name"].value: each.regions[0].blocks[0] for each in defined}
    found = set()

    def run(block, inputs, outer):
        """Which results of a block vary, given which of its inputs and outer values do."""
        varying = outer | {
            value for value, flag in zip(block.arguments, inputs, strict=True) if flag
        }
        *body, last = (each.operation for each in block.operations)
        for operation in body:
            flags = results(operation, [value in varying for value in operation.operands], varying)
            varying.update(v for v, flag in zip(operation.results, flags, strict=True) if flag)
        return [value in varying for value in last.operands]

    def results(operation, inputs, varying):
        name, blocks = operation.name, [region.blocks[0] for region in operation.regions]
        if name == "func.call":
            return run(functions[operation.attributes["callee"].value], inputs, set())
        if name == "stablehlo.while":
            condition, body = blocks
            while (after := list(map(max, inputs, run(body, inputs, varying)))) != inputs:
                inputs = after
            if run(condition, inputs, varying)[0]:
                found.add("while")
            return inputs
        if name in ("stablehlo.case", "stablehlo.if"):
            if inputs[0]:
                found.add("case")
            sides = [run(block, [], varying) for block in blocks]
            return [inputs[0] or any(flags) for flags in zip(*sides, strict=True)]
        if name in INDEXING:
            found.add(name.removeprefix("stablehlo."))
        return [any(inputs)] * len(operation.results)

    run(functions["main"], [True] * len(functions["main"].arguments), set())
    return found
