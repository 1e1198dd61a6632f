"""Write small vector loops in Python, and compile them for this processor with llvmlite.

A loop compiles in a few hundredths of a second, so nothing is cached on disk.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_int64, c_void_p
from functools import cache, reduce, wraps
from threading import Lock

import numpy as np
from llvmlite import binding, ir
from llvmlite.ir import Value
from numpy.typing import ArrayLike, DTypeLike

_BYTE, _INT, _LONG, _FLOAT = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
_COMPILING = Lock()


def element_type(dtype: DTypeLike) -> ir.Type:
    """Translate float32, bool or an unsigned integer type."""
    dtype = np.dtype(dtype)
    return _FLOAT if dtype == np.float32 else ir.IntType(8 * dtype.itemsize)


class Code(ir.IRBuilder):
    """llvmlite's writer of instructions, with loops and the vector operations that we need.

    Addresses and offsets are in bytes.
    """

    @contextmanager
    def loop(self, stop: Value, width: int = 1) -> Iterator[Value]:
        """Repeat the enclosed instructions for 0, `width` and so on, up to a `stop` >= `width`.

        The last step goes back over some items, so that it ends exactly at `stop`.
        """
        last, before, inside = self.sub(stop, _LONG(width)), self.block, self.append_basic_block()
        self.branch(inside)
        self.position_at_end(inside)
        counter = self.phi(_LONG)
        yield counter
        following, after = self.add(counter, _LONG(width)), self.append_basic_block()
        if width > 1:
            following = self.select(self.icmp_signed("<", following, last), following, last)
        counter.add_incoming(_LONG(0), before)
        counter.add_incoming(following, self.block)
        self.cbranch(self.icmp_signed("<", counter, last), inside, after)
        self.position_at_end(after)

    def at(self, address: Value, *terms: tuple[Value | int, Value | int]) -> Value:
        """Move an address on by a sum of products, each a count and a stride."""
        for term in terms:
            factors = (_LONG(x) if isinstance(x, int) else x for x in term)
            address = self.gep(address, [self.mul(*factors)], source_etype=_BYTE)
        return address

    def read(self, address: Value, dtype: DTypeLike, count: int) -> Value:
        return self.load(address, align=1, typ=ir.VectorType(element_type(dtype), count))

    def gather(self, addresses: Sequence[Value], dtype: DTypeLike, count: int) -> Value:
        """Read a run of `count` numbers from each address, into one vector."""
        size = np.dtype(dtype).itemsize * count
        # LLVM puts a short run into a vector far more cheaply if it is read as one integer.
        run = (f"u{size}", 1) if size <= 8 else (dtype, count)
        runs = self.join([self.read(address, *run) for address in addresses])
        return self.bitcast(runs, ir.VectorType(element_type(dtype), count * len(addresses)))

    def write(self, address: Value, vector: Value) -> None:
        self.store(vector, address, align=1)

    def convert(self, vector: Value, dtype: DTypeLike) -> Value:
        """Change a vector's type. A float is rounded, and kept within an integer type's range."""
        wanted = ir.VectorType(element_type(dtype), vector.type.count)
        if vector.type == wanted:
            return vector
        if vector.type.element != _FLOAT:
            return (self.uitofp if wanted.element == _FLOAT else self.zext)(vector, wanted)
        vector = self.clamp(vector, vector.type(0.0), vector.type(float(np.iinfo(dtype).max)))
        # Adding 2 ** 23 rounds as NumPy does, and leaves the integer in the float's low bits.
        bits = self.bitcast(self.fadd(vector, vector.type(2.0**23)), _integers_like(vector))
        return self.trunc(bits, wanted)

    def clamp(self, vector: Value, low: Value, high: Value) -> Value:
        """Keep floats between two bounds. NaN becomes the lower one."""
        vector = self.select(self.fcmp_ordered(">", vector, low), vector, low)
        return self.select(self.fcmp_ordered("<", vector, high), vector, high)

    def split(self, vector: Value) -> tuple[Value, Value]:
        """Split floats that are not negative into whole numbers and fractions."""
        whole = self.fptosi(vector, _integers_like(vector))
        return whole, self.fsub(vector, self.sitofp(whole, vector.type))

    def repeat(self, number: Value, dtype: DTypeLike, count: int) -> Value:
        """Make a vector of float32 or uint32 from one of the integer arguments."""
        element = element_type(dtype)
        scalar = (self.sitofp if element == _FLOAT else self.trunc)(number, element)
        single = self.insert_element(ir.VectorType(element, 1)(None), scalar, _INT(0))
        return self.pick(single, [0] * count)

    def scalars(self, vector: Value) -> list[Value]:
        """Take a vector of unsigned integers apart."""
        lanes = (self.extract_element(vector, _INT(lane)) for lane in range(vector.type.count))
        return [self.zext(lane, _LONG) for lane in lanes]

    def pick(self, vector: Value, lanes: ArrayLike, more: Value | None = None) -> Value:
        """Make a vector from chosen lanes of `vector`, which `more` continues."""
        chosen = np.ravel(lanes).tolist()
        return self.shuffle_vector(vector, more or vector, ir.VectorType(_INT, len(chosen))(chosen))

    def join(self, vectors: Sequence[Value]) -> Value:
        """Lay vectors end to end. Their number is a power of two."""
        if len(vectors) == 1:
            return vectors[0]
        low, high = self.join(vectors[: len(vectors) // 2]), self.join(vectors[len(vectors) // 2 :])
        return self.pick(low, np.arange(2 * low.type.count), high)

    def dot(self, weights: Sequence[Value], values: Sequence[Value]) -> Value:
        terms = [self.fmul(w, v, flags=["contract"]) for w, v in zip(weights, values, strict=True)]
        return reduce(lambda total, term: self.fadd(total, term, flags=["contract"]), terms)

    def polynomial(self, x: Value, coefficients: np.ndarray) -> Value:
        """Evaluate a polynomial, lowest power first. A coefficient may differ from lane to lane."""
        rows = (np.broadcast_to(row, x.type.count).tolist() for row in coefficients[::-1])
        total, *lower = map(x.type, rows)
        for constant in lower:
            total = self.fadd(self.fmul(total, x, flags=["contract"]), constant, flags=["contract"])
        return total


def compiled_loop(
    arrays: int, integers: int
) -> Callable[[Callable[..., None]], Callable[..., "Loop"]]:
    """Turn `write(code, arguments, *options)` into `loop(*options)`, which compiles only once."""

    def decorate(write: Callable[..., None]) -> Callable[..., Loop]:
        @cache
        def build(*options: object) -> Loop:
            types = [ir.PointerType()] * arrays + [_LONG] * integers
            function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), types), "loop")
            code = Code(function.append_basic_block())
            write(code, function.args, *options)
            code.ret_void()
            return Loop(function, CFUNCTYPE(None, *[c_void_p] * arrays, *[c_int64] * integers))

        @wraps(write)
        def loop(*options: object) -> Loop:
            with _COMPILING:
                return build(*options)

        return loop

    return decorate


class Loop:
    """Machine code that takes arrays and then integers. It runs without the GIL, and unchecked."""

    def __init__(self, function: ir.Function, prototype: Callable[[int], Callable[..., None]]):
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
        )
        module = binding.parse_assembly(str(function.module))
        self._engine = binding.create_mcjit_compiler(module, machine)  # It owns the code.
        self._engine.finalize_object()
        self._run = prototype(self._engine.get_function_address(function.name))

    def __call__(self, *arguments: np.ndarray | int) -> None:
        self._run(*(x.ctypes.data if isinstance(x, np.ndarray) else int(x) for x in arguments))


def _integers_like(vector: Value) -> ir.Type:
    return ir.VectorType(_INT, vector.type.count)
