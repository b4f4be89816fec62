"""Tells LLVM what the GPU takes for granted: that the lanes of a lane loop are independent.

Otherwise LLVM must prove at run time that no two rows overlap, and beyond a few rows it gives up
and leaves the loop scalar. The promise is the one that ``#pragma omp simd`` makes in C.
"""

from typing import Any

from llvmlite import ir as llvm
from numba.core import (
    analysis,
    cgutils,
    compiler,
    compiler_machinery,
    ir,
    lowering,
    typed_passes,
    types,
)
from numba.np import arrayobj

LANE_LOOPS = "_lane_loops"
"""The global under which a function lists the source lines of its lane loops."""
_FIELDS = "data", "shape", "strides"


class _DistinctNode(llvm.MDValue):  # type: ignore[misc]
    def __init__(self, module: Any, operands: list[Any]) -> None:
        super().__init__(module, operands, name=str(len(module.metadata)))

    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)

    __eq__ = object.__eq__
    __hash__ = object.__hash__


class _Lower(lowering.Lower):  # type: ignore[misc]
    def lower_function_body(self) -> Any:
        self.accesses = _DistinctNode(self.module, [])
        self.back_edges = self.find_back_edges()
        entry = super().lower_function_body()
        for block in self.function.blocks:
            for instruction in block.instructions:
                if isinstance(instruction, llvm.LoadInstr | llvm.StoreInstr | llvm.CallInstr):
                    instruction.set_metadata("llvm.access.group", self.accesses)
        return entry

    def lower_getitem(self, kind: Any, expression: Any, array: Any, index: Any, typed: Any) -> Any:
        if (pointer := self.element(array, index)) is None:
            return super().lower_getitem(kind, expression, array, index, typed)
        value = arrayobj.load_item(self.context, self.builder, self.typeof(array.name), pointer)
        return self.context.cast(self.builder, value, typed.return_type, kind)

    def lower_setitem(self, array: Any, index: Any, value: Any, typed: Any) -> Any:
        if (pointer := self.element(array, index)) is None:
            return super().lower_setitem(array, index, value, typed)
        kind = self.typeof(array.name)
        stored = self._cast_var(value, kind.dtype)
        return arrayobj.store_item(self.context, self.builder, kind, stored, pointer)

    def element(self, array: Any, index: Any) -> Any:
        """A pointer to one element, with no test for a negative index; None for anything else."""
        kind, along = self.typeof(array.name), self.typeof(index.name)
        values = [self.loadvar(index.name)]
        if isinstance(along, types.BaseTuple):
            values = cgutils.unpack_tuple(self.builder, values[0], len(along))
        kinds = list(along) if isinstance(along, types.BaseTuple) else [along]
        is_whole = all(isinstance(one, types.Integer) for one in kinds)
        if not (isinstance(kind, types.Array) and is_whole and len(kinds) == kind.ndim):
            return None
        places = [
            self.context.cast(self.builder, value, one, types.intp)
            for value, one in zip(values, kinds, strict=True)
        ]
        # Numba's own way first copies the array's description to the stack, for LLVM to undo.
        model, value = self.context.data_model_manager[kind], self.loadvar(array.name)
        data, shape, strides = (model.get(self.builder, value, name) for name in _FIELDS)
        sizes, steps = (cgutils.unpack_tuple(self.builder, part) for part in (shape, strides))
        return cgutils.get_item_pointer2(
            self.context, self.builder, data, sizes, steps, kind.layout, places
        )

    def find_back_edges(self) -> dict[int, Any]:
        """For each block that closes a lane loop, by its id, the loop's LLVM description."""
        lines = self.func_ir.func_id.func.__globals__[LANE_LOOPS]
        graph = analysis.compute_cfg_from_blocks(self.blocks)
        edges: dict[int, Any] = {}
        for header, loop in graph.loops().items():
            # The iterator is advanced in the block that can leave the loop, not always its header.
            targets = {label: self.blocks[label].terminator.get_targets() for label in loop.body}
            leaving = [self.blocks[b] for b in loop.body if not loop.body.issuperset(targets[b])]
            if any(e.loc.line in lines for b in leaving for e in b.find_exprs("iternext")):
                description = self.describe_loop()
                edges |= {
                    id(self.blocks[b]): description for b in loop.body if header in targets[b]
                }
        return edges

    def describe_loop(self) -> Any:
        hints = [
            ["llvm.loop.parallel_accesses", self.accesses],
            # Tiles are narrow, so a wider step would leave much of each row to the scalar tail.
            ["llvm.loop.interleave.count", llvm.IntType(32)(1)],
        ]
        nodes = [self.module.add_metadata(hint) for hint in hints]
        description = _DistinctNode(self.module, [])
        description.operands = (description, *nodes)
        return description

    def lower_block(self, block: ir.Block) -> None:
        super().lower_block(block)
        if id(block) in self.back_edges:
            self.builder.block.terminator.set_metadata("llvm.loop", self.back_edges[id(block)])


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _LaneLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "kinestack_lane_lowering"
    lowering_class = _Lower


class Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's nopython pipeline, with lane loops marked as parallel."""

    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [
            (_LaneLowering if step is typed_passes.NativeLowering else step, text)
            for step, text in manager.passes
        ]
        manager.finalize()
        return [manager]
