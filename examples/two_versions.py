"""Saves a small keyword spotter as `old`, and as `new` after three edits, for `nnefkit diff`."""

import numpy as np

import nnefkit

rng = np.random.default_rng(0)
g = nnefkit.GraphBuilder("kws")
x = g.input("features", [1, 40, 100])
x = g.relu(g.conv(x, rng.normal(size=(64, 40, 5)), name="conv1"))
x = g.relu(g.conv(x, rng.normal(size=(64, 64, 3)), stride=[1], name="conv2"))
x = g.squeeze(g.mean_reduce(x, axes=[2]), axes=[2])
classes = rng.normal(size=(12, 64))
old = g.finish(scores=g.softmax(g.linear(x, classes, name="logits")))
old.save("old")

classes[3, :8] += 0.25
edits = old.edit().set_arguments("conv2", stride=[2]).replace_weight("logits_filter", classes)
edits.insert("relu_1", "clamp", 0, 6, name="limited").rename(conv1="stem").finish().save("new.tgz")
