"""Prints the table of operators in `docs/onnx.md`: `python -m nnefkit.onnx.importer.table`."""

from nnefkit.onnx.importer.operators import RULES


def operator_table() -> str:
    """Operators that become the same share a row."""
    rows: dict[tuple[str, str], list[str]] = {}
    for (domain, op_type), rule in sorted(RULES.items()):
        rows.setdefault((domain, rule.becomes), []).append(op_type)
    lines = ["| Operator | Becomes |", "|---|---|"]
    for (domain, becomes), names in rows.items():
        lines.append(f"| {', '.join(names)}{f' ({domain})' if domain else ''} | {becomes} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(operator_table())
