# A language model with a heavy head, on two fast devices and two slower ones.
format: jaxsched-pipeline/1
microbatches: 12
transfer: 0.4 ms
devices:
  - {speed: 1, memory: 80 GB}
  - {speed: 1, memory: 80 GB}
  - {speed: 0.6, memory: 40 GB}
  - {speed: 0.6, memory: 40 GB}
layers:
  - {name: embedding, forward: 0.5 ms, backward: 0, weight: 1 ms, activations: 0.1 GB, parameters: 4 GB}
  - &block {forward: 4 ms, backward: 4 ms, weight: 2.6 ms, activations: 1.2 GB, kept: 0.5 GB, parameters: 3 GB}
  - *block
  - *block
  - *block
  - *block
  - *block
  - *block
  - *block
  - *block
  - *block
  - *block
  - *block
  - *block
  - *block
  - *block
  - *block
  - {name: head, forward: 11 ms, backward: 11 ms, weight: 11 ms, activations: 2.5 GB, kept: 1 GB, parameters: 4 GB}
