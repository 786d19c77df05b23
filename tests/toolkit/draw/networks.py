"""Models to draw."""

import nnefkit
from support import KHRONOS, floats, graph_text

SWISH = """fragment swish(x: tensor<scalar>) -> (y: tensor<scalar>)
{
    gate = sigmoid(x);
    y = x * gate;
}"""
MARKUP = '</script><img src=x onerror="document.title=1"> {{script}} <!-- `"]-->'


def residual(blocks=range(3), edit=("", ""), seed=0):
    """Blocks of two products around a fragment. Their numbers seed the weights."""
    lines, weights, last = [], {}, "x"
    for place, block in enumerate(blocks):
        for part in ("up", "down"):
            label = f"blocks.{place}.{part}.weight"
            weights[label] = floats(4, 4, seed=seed + 2 * block + (part == "up")) / 4
            lines.append(f"{part}_w{place} = variable(shape = [4, 4], label = '{label}');")
        lines += [
            f"up{place} = matmul({last}, up_w{place});",
            f"act{place} = swish(up{place});",
            f"down{place} = matmul(act{place}, down_w{place});",
            f"sum{place} = add({last}, down{place});",
        ]
        last = f"sum{place}"
    body = "\n    ".join([*lines, f"y = tanh({last});"])
    text = graph_text(body, {"x": (2, 4)}, header=f"{KHRONOS}\n{SWISH}")
    return nnefkit.loads(text.replace(*edit), weights)


def hostile(op="relu"):
    name = 'i"' + MARKUP.replace('"', "'") + '"'
    body = f"""w = variable(shape = [2], label = '{MARKUP}.a.weight');
    {name} = {op}(x * w);
    y = exp({name});"""
    text = graph_text(body, {"x": (2,)}, header="extension tract_registry tract_core;")
    return nnefkit.loads(text, {f"{MARKUP}.a.weight": floats(2)})
