"""What a GPU program does, counted from the text of its optimised HLO."""

import dataclasses
import math
import re

_FREE = ("parameter", "constant", "bitcast", "tuple", "get-tuple-element", "all-reduce-done")
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?$")
_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+))\[([\d,]*)\]")


@dataclasses.dataclass(frozen=True)
class Instruction:
    name: str
    shape: str
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def dimensions(self) -> list[int]:
        """Those of its first result."""
        match = _ARRAY.search(self.shape)
        return [int(size) for size in match[3].split(",") if size] if match else []

    @property
    def bytes(self) -> int:
        """Those of its results. A library call's last one is scratch space."""
        arrays = _ARRAY.findall(self.shape)
        if self.opcode == "custom-call" and len(arrays) > 1:
            arrays.pop()
        return sum(math.prod(int(n) for n in sizes.split(",") if n) * int(bits or 8) // 8 for _, bits, sizes in arrays)

    def attribute(self, pattern: str) -> str:
        match = re.search(pattern, self.attributes)
        return match[1] if match else ""


Computation = dict[str, Instruction]


@dataclasses.dataclass(frozen=True)
class Launch:
    """One kernel. `bytes` are those of its results and operands; of an operand that it only slices, the slices'."""

    kind: str
    bytes: int
    flops: int
    instruction: Instruction


def parse(text: str) -> dict[str, Computation]:
    """Each computation by name, and the program's own also as "ENTRY"."""
    computations: dict[str, Computation] = {}
    current: Computation = {}
    for line in text.splitlines():
        if header := re.match(r"(ENTRY )?%(\S+) \(", line):
            current = computations["ENTRY" if header[1] else header[2]] = {}
        elif match := _INSTRUCTION.match(line):
            name, shape, opcode, operands, attributes = match.groups("")
            inputs = [operands] if opcode == "parameter" else re.findall(r"%([^\s,]+)", operands)
            current[name] = Instruction(name, shape, opcode, inputs, attributes)
    return computations


def launches(computations: dict[str, Computation], name: str = "ENTRY") -> list[Launch]:
    """A loop's launches are counted once for each of its rounds."""
    found, computation = [], computations[name]
    for instruction in computation.values():
        if instruction.opcode == "while":
            rounds = int(instruction.attribute(r'"known_trip_count":\{"n":"(\d+)"') or 1)
            found += rounds * launches(computations, instruction.attribute(r"body=%([^\s,]+)"))
        elif instruction.opcode not in _FREE:
            operands = [computation[operand] for operand in instruction.operands]
            fused = computations.get(instruction.attribute(r"calls=%([^\s,]+)"), {})
            moved = instruction.bytes + _bytes_read(instruction, operands, fused)
            found.append(Launch(_kind(instruction, fused), moved, _flops(instruction, operands), instruction))
    return found


def _bytes_read(instruction: Instruction, operands: list[Instruction], fused: Computation) -> int:
    if instruction.opcode == "slice":
        return instruction.bytes
    if not fused:
        return sum(operand.bytes for operand in operands)
    return sum(_bytes_used(inner, fused) for inner in fused.values() if inner.opcode == "parameter")


def _bytes_used(value: Instruction, fused: Computation) -> int:
    users = [user for user in fused.values() if value.name in user.operands]
    if users and all(user.opcode == "slice" for user in users):
        return min(value.bytes, sum(user.bytes for user in users))
    return value.bytes


def _kind(instruction: Instruction, fused: Computation) -> str:
    library = instruction.attribute(r'custom_call_target="([^"]*)"')
    for mark, kind in (("conv", "cuDNN convolutions"), ("fmha", "Flash attention"), ("cublas", "Matrix products")):
        if mark in library:
            return kind
    opcodes = {instruction.opcode} | {inner.opcode for inner in fused.values()}
    if instruction.opcode.startswith(("all-", "collective-", "reduce-scatter")):
        return "Between devices"
    if "reduce" in instruction.name and "reduce" in opcodes:
        return "Reductions"
    if "transpose" in instruction.name:
        return "Transposes"
    if instruction.opcode == "copy" or "copy" in instruction.name:
        return "Copies"
    if re.search("concatenate|slice|pad|window|scatter", instruction.name) or instruction.opcode != "fusion":
        return "Concatenate, slice, pad, pool and others"
    return "Element-wise fusions"


def _flops(instruction: Instruction, operands: list[Instruction]) -> int:
    """Of convolutions and products, padded channels included."""
    library = instruction.attribute(r'custom_call_target="([^"]*)"')
    if "conv" in library:
        if "BackwardFilter" in library:
            kernel, output = instruction, operands[1]
        else:
            kernel, output = operands[1], operands[0] if "BackwardInput" in library else instruction
        features = kernel.dimensions[instruction.attribute(r"dim_labels=\w+?_(\w+)->").index("o")]
        return 2 * math.prod(output.dimensions) * math.prod(kernel.dimensions) // features
    if "cublas" in library:
        summed = re.findall(r"\d+", instruction.attribute(r'"lhs_contracting_dimensions":\[(.*?)\]'))
        return 2 * math.prod(instruction.dimensions) * math.prod(operands[0].dimensions[int(axis)] for axis in summed)
    if "fmha" in library:  # Two products forward and five backward, each of every query with every key.
        return (10 if "Backward" in library else 4) * math.prod(operands[0].dimensions) * operands[1].dimensions[1]
    return 0


def all_reduces(entry: Computation) -> tuple[int, int]:
    """How many there are, and the most that must wait for one another."""
    chain: dict[str, int] = {}
    own = {name: instruction.opcode in ("all-reduce", "all-reduce-start") for name, instruction in entry.items()}
    for name, instruction in entry.items():
        chain[name] = own[name] + max((chain.get(operand, 0) for operand in instruction.operands), default=0)
    return sum(own.values()), max(chain.values())
