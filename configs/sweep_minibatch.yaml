# Two minibatch sizes for the quick network `graph`, at the default length.
policy: {network: graph}
sweep:
  axes: {recipe.minibatch: [256, 512]}
  seeds: 4
  finalists: 2
