# Eight nodes, of which two are four times as fast.
classes:
  slow: 6
  fast: {count: 2, speed: 4}
bandwidth: 125 MB/s
