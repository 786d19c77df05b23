"""Plants edits in a model, then hides them by renaming, relabelling and reordering all else."""

import copy
import re
from dataclasses import dataclass, field

import numpy as np

import nnefkit
from nnefkit.grammar import syntax
from nnefkit.grammar.literals import spell_name
from nnefkit.nnef.files.tensor_file import Weight
from support import KHRONOS

ACTIVATIONS = ("relu", "tanh", "sigmoid", "abs", "neg")
NUMBER = re.compile(r"(?<![\w.'\"])\d+(?=[\],.)])")


@dataclass(eq=False)
class Result:
    name: str
    entry: str | None = None
    was: str | None = None


@dataclass(eq=False)
class Row:
    """A statement as pieces of text and the `Result`s between them."""

    left: list
    right: list
    weights: np.ndarray | None = None
    label: str | None = None
    is_edited: bool = False

    @property
    def results(self):
        return [piece for piece in self.left if isinstance(piece, Result)]

    @property
    def operands(self):
        return [piece for piece in self.right if isinstance(piece, Result)]

    @property
    def op(self):
        call = isinstance(self.right[0], str) and re.match(r"(\w+)(<\w+>)?\(", self.right[0])
        return call[1] if call else None

    @property
    def is_input(self):
        return "external" in (self.op or "")


@dataclass
class Garden:
    """A model that can be edited. `planted` has the kind and the two results of each edit."""

    header: str
    inputs: list
    outputs: list
    rows: list
    planted: list = field(default_factory=list)

    @staticmethod
    def of(model):
        document, files = model.text.document, model.text.files
        text, scope, rows, externals = document.source.text, {}, [], {}

        def pieces(node, resolve):
            found, start = [], node.start
            for name in syntax.names_in(node):
                if result := resolve(name.name):
                    found += [text[start : name.start], result]
                    start = name.end
            return [piece for piece in [*found, text[start : node.end]] if piece != ""]

        for statement in document.statements:
            right = pieces(statement.value, scope.get)
            row = Row(pieces(statement.target, lambda name: Result(name, was=name)), right)
            if row.op == "variable":
                before, row.label, after = re.split(r"""label\s*=\s*['"](.*?)['"]""", right[0])
                row.right = [before + "label = '@'" + after]
                if path := files.tensor_path(row.label):
                    row.weights = Weight.open(files.blobs[path]).read()
            scope |= {result.name: result for result in row.results}
            externals |= {result.name: result for result in row.results if row.is_input}
            rows.append(row)
        inputs = [externals[name.name] for name in document.graph.inputs]
        outputs = [scope[name.name] for name in document.graph.outputs]
        return Garden(text[: document.graph.start], inputs, outputs, rows)

    def copy(self):
        memo = {id(row.weights): row.weights for row in self.rows}
        return copy.deepcopy(self, memo)

    def model(self):
        def spelt(pieces):
            return "".join(spell_name(p.name) if isinstance(p, Result) else p for p in pieces)

        lines = [
            f"{spelt(row.left)} = {spelt(row.right)};".replace("'@'", f"'{row.label}'")
            for row in self.rows
        ]
        ports = [
            ", ".join(spell_name(r.name) for r in side) for side in (self.inputs, self.outputs)
        ]
        text = "{}graph g({}) -> ({})\n{{\n{}\n}}\n".format(self.header, *ports, "\n".join(lines))
        results = [result for row in self.rows for result in row.results]
        entries = "".join(f'"{r.name}": {r.entry};\n' for r in results if r.entry)
        tensors = {row.label: row.weights for row in self.rows if row.weights is not None}
        return nnefkit.loads(text, tensors, quantization=entries or None)

    def expected(self):
        return sorted(
            ((kind, old and old.was, new and new.name) for kind, old, new in self.planted), key=str
        )

    def scramble(self, rng):
        """Deal the inner names and the labels out anew, and shuffle the statements."""
        ports = self.inputs + self.outputs
        inner = [result for row in self.rows for result in row.results if result not in ports]
        names = list({r.name: None for r in inner if r.name not in {port.name for port in ports}})
        names += [f"fresh_{index}" for index in range(len(inner) - len(names))]
        for result, name in zip(inner, rng.sample(names, len(names)), strict=True):
            result.name = name
        labels = list(dict.fromkeys(row.label for row in self.rows if row.label))
        relabelled = dict(zip(labels, rng.sample(labels, len(labels)), strict=True))
        ranks = {}
        for row in self.rows:
            row.label = relabelled.get(row.label)
            rank = max([ranks[operand] for operand in row.operands], default=0) + rng.random()
            ranks |= dict.fromkeys(row.results, 0 if row.is_input else rank)
        self.rows.sort(key=lambda row: ranks[row.results[0]])

    def retrain(self, rng):
        for row in self.rows:
            if row.weights is not None and not row.is_edited:
                noise = np.random.default_rng(rng.getrandbits(32)).normal(size=row.weights.shape)
                row.weights = (row.weights + 0.02 * noise).astype(row.weights.dtype)
                self.planted.append(("weights", row.results[0], row.results[0]))

    def plant(self, kind, rng):
        """False if the model has no place for such an edit, apart from the earlier ones."""
        if kind == "fragment":
            return self._fragment()
        busy = {r for row in self.rows if row.is_edited for r in row.results + row.operands}
        for row in rng.sample(self.rows, len(self.rows)):
            if busy.isdisjoint(row.results + row.operands) and getattr(self, f"_{kind}")(row, rng):
                row.is_edited = True
                if kind not in ("added", "layer", "removed"):
                    self.planted.append((kind, row.results[0], row.results[0]))
                return True
        return False

    def _redirect(self, old, new):
        for row in self.rows:
            if old in row.operands:
                row.right = [new if piece is old else piece for piece in row.right]
                row.is_edited = True

    def _insert(self, place, right, **details):
        result = Result(f"planted_{len(self.planted)}")
        self.rows.insert(place, Row([result], right, is_edited=True, **details))
        self.planted.append(("added", None, result))
        return result

    def _added(self, row, rng):
        if row.results[0] in self.outputs:
            return False
        stand_in, call = Result(""), [f"{rng.choice(ACTIVATIONS)}(", row.results[0], ")"]
        self._redirect(row.results[0], stand_in)
        self._redirect(stand_in, self._insert(self.rows.index(row) + 1, call))
        return True

    def _layer(self, row, rng):
        """A second copy of a layer that has weights, after the first."""
        variables = [r for r in self.rows if r.label and r.results[0] in row.operands[1:]]
        if not variables or len(row.results) > 1 or row.results[0] in self.outputs:
            return False
        if _calls(row) != 1:
            return False
        copies, stand_in = {row.operands[0]: row.results[0]}, Result("")
        self._redirect(row.results[0], stand_in)
        for variable in variables:
            weights = variable.weights
            if weights is not None:
                weights = _weights(weights.shape, rng).astype(weights.dtype)
            label = f"planted_{len(self.planted)}"
            copies[variable.results[0]] = self._insert(
                0, variable.right, weights=weights, label=label
            )
        right = [copies.get(piece, piece) for piece in row.right]
        self._redirect(stand_in, self._insert(self.rows.index(row) + 1, right))
        return True

    def _removed(self, row, rng):
        if len(row.operands) != 1 or len(row.results) != 1 or row.results[0] in self.outputs:
            return False
        if _calls(row) != 1:
            return False
        self._redirect(row.results[0], row.operands[0])
        self.rows.remove(row)
        self.planted.append(("removed", row.results[0], None))
        return True

    def _replaced(self, row, rng):
        for family in (ACTIVATIONS, ("add", "sub", "mul"), ("squeeze", "unsqueeze")):
            if row.op in family:
                other = rng.choice([op for op in family if op != row.op])
                row.right[0] = row.right[0].replace(row.op, other, 1)
                return True
        return False

    def _attribute(self, row, rng):
        return bool(row.operands) and _change_a_number(row)

    def _interface(self, row, rng):
        return row.is_input and _change_a_number(row)

    def _rewired(self, row, rng):
        earlier = [r.results[0] for r in self.rows[: self.rows.index(row)] if not r.is_edited]
        choices = [result for result in earlier[-12:] if result not in row.operands]
        if not row.operands or not choices:
            return False
        row.right[row.right.index(rng.choice(row.operands))] = rng.choice(choices)
        return True

    def _weights(self, row, rng):
        if row.weights is None:
            return row.label is not None and _change_a_number(row)
        row.weights = row.weights.copy()
        row.weights.flat[rng.randrange(row.weights.size)] += 1
        return True

    def _quantization(self, row, rng):
        row.results[0].entry = "linear_quantize(min = -1.0, max = 1.0, bits = 8)"
        return True

    def _fragment(self):
        called = "".join(
            piece for row in self.rows for piece in row.right if isinstance(piece, str)
        )
        for found in re.finditer(r"fragment (\w+)[^{]*\{[^}]*?( \* |mul\()", self.header):
            if re.search(rf"\b{found[1]}\b", called):
                swapped = {" * ": " / ", "mul(": "div("}[found[2]]
                self.header = self.header[: found.start(2)] + swapped + self.header[found.end(2) :]
                self.planted.append(("fragment", *[Result(found[1], was=found[1])] * 2))
                return True
        return False


def found_edits(old, new):
    changes = nnefkit.diff(old, new).changes
    return sorted(((c.kind, c.old, c.new) for c in changes if c.kind != "renamed"), key=str)


def random_network(rng, blocks, with_weights=True):
    """Layers, residual blocks and twin branches, all of one shape, so that much looks alike."""
    lines, tensors = ["x = external(shape = [2, 4]);"], {}

    def add(text):
        lines.append(f"t{len(lines)} = {text};")
        return f"t{len(lines) - 1}"

    def layer(input):
        label = f"w{len(tensors)}"
        tensors[label] = _weights((4, 4), rng)
        weights = add(f"variable(shape = [4, 4], label = '{label}')")
        return add(f"relu({add(f'linear({input}, {weights})')})")

    kinds = [
        layer,
        lambda x: add(f"add({layer(layer(x))}, {x})"),
        lambda x: add(f"sub({layer(x)}, {layer(x)})"),
        lambda x: add(f"gate({x}, {layer(x)})"),
        lambda x: add(f"leaky_relu({x}, alpha = 0.5)"),
    ]
    last = "x"
    for block in kinds + rng.choices(kinds, k=blocks):
        last = block(last)
    gate = "(a: tensor<scalar>, b: tensor<scalar>) -> (y: tensor<scalar>) { y = a * sigmoid(b); }"
    body = "\n".join([*lines, f"y = exp({last});"])
    text = f"version 1.0;\n{KHRONOS}\nfragment gate{gate}\ngraph g(x) -> (y)\n{{\n{body}\n}}\n"
    return nnefkit.loads(text, tensors if with_weights else None)


def _weights(shape, rng):
    return np.random.default_rng(rng.getrandbits(32)).normal(size=shape).astype(np.float32)


def _calls(row):
    return len(re.findall(r"[\w>]\(", "".join(p for p in row.right if isinstance(p, str))))


def _change_a_number(row):
    for index, piece in enumerate(row.right):
        if isinstance(piece, str) and NUMBER.search(piece) and _calls(row) == 1:
            row.right[index] = NUMBER.sub(lambda number: str(int(number[0]) + 1), piece, count=1)
            return True
    return False
