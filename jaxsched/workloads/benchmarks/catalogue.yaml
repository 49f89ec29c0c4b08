# Nothing here may change under its name, nor in problems/ and references/: add a new version.
# Every setting is written out, so that no default can reach a benchmark.

workloads:
  mixed50: &mixed
    family: layered
    tasks: 50
    devices: 4
    classes: 4
    heterogeneity: 0.75
    slowdown: 1
    communication: 1
    depth: [0.7, 1.4]
    degree: [1, 3]
    weight: 1
    sequence: 2048
    chunk: 512
    layers: 2
    heads: 2
    hidden: 1024
    jobs: 1
    load: 1
    resources: 0
    capacity: 32
    needs: 0.5
    keeps: 0
    skew: 0
    memory: 0
  mixed300: {<<: *mixed, tasks: 300, devices: 8, classes: 3}
  mixed2000: {<<: *mixed, tasks: 2000, devices: 16, classes: 3}
  cholesky: {<<: *mixed, family: cholesky, tasks: [20, 220], classes: 2, slowdown: [4, 50], communication: 0}
  jobshop: {<<: *mixed, family: job_shop, tasks: 100, devices: 10}
  resources: {<<: *mixed, family: [layered, erdos_renyi, fork_join], devices: 3, classes: 2, communication: [0.05, 2],
              resources: 2, capacity: [8, 64], needs: [0.4, 1], keeps: [0.3, 0.8]}
  streams: {<<: *mixed, family: [layered, tree, fork_join], jobs: 8, tasks: [2, 10], load: [0.7, 3], devices: 2,
            classes: 1, communication: 0, resources: 1, capacity: [16, 128], needs: [0.2, 0.8]}
  transformer: {<<: *mixed, family: transformer, sequence: [512, 3584], classes: 2, slowdown: [1, 4],
                communication: [0.3, 3]}
  memory: {<<: *mixed, family: [tree, cholesky, transformer], tasks: 300, classes: [1, 2], slowdown: [1, 4],
           communication: [0.1, 2], sequence: 4608, layers: 4, memory: [1, 1.5]}
  flexible: {<<: *mixed, family: flexible_job_shop, tasks: [50, 150], devices: [5, 10]}
  identical: {<<: *mixed, family: [layered, erdos_renyi, fork_join, tree], tasks: [10, 100], devices: [2, 8],
              classes: 1, communication: [0.01, 10]}
  projects: {<<: *mixed, family: [layered, erdos_renyi], tasks: [30, 120], devices: 1, classes: 1, heterogeneity: 0,
             degree: [1, 2], resources: [1, 4], capacity: [10, 50], needs: [0.25, 0.8]}

# What holds wherever a benchmark says nothing else.
common:
  objective: makespan
  transfers: on_finish
  max_failures: 0
  queue: 0
  online: false
  noise: null
  credit: ""
  reading: {}

benchmarks:
  mixed50-v1: {workload: mixed50, about: layered graphs of 50 tasks on 4 mixed devices}
  mixed300-v1: {workload: mixed300, about: layered graphs of 300 tasks on 8 devices of 3 classes}
  mixed2000-v1: {workload: mixed2000, about: "layered graphs of 2,000 tasks on 16 devices of 3 classes"}
  cholesky-v1: {workload: cholesky, about: tiled Cholesky of 20 to 220 tasks on 2 CPUs and 2 GPUs}
  jobshop-v1: {workload: jobshop, about: job shops of 10 jobs on 10 machines}
  resources-v1: {workload: resources, about: 50 tasks that share the cores and memory of 3 nodes}
  noise-v1:
    about: mixed50, online, while times vary by 30% and one device slows fivefold
    workload: mixed50
    online: true
    noise: {cv: 0.3, exponential: 0, stragglers: 1, straggler_factor: 5, straggler_onset: 0.5, straggler_device: -1,
            failures: 0, repair_time: 0.1, permanent: 0, spread: 0}
  runtime-v1:
    about: mixed50, online, while times vary by 30% and data leaves on assignment, with queues of 4
    workload: mixed50
    online: true
    transfers: on_assignment
    queue: 4
    noise: {cv: 0.3, exponential: 0, stragglers: 0, straggler_factor: 5, straggler_onset: 0.5, straggler_device: -1,
            failures: 0, repair_time: 0.1, permanent: 0, spread: 0}
  streams-v1:
    about: 8 jobs that arrive at 2 nodes, online, by mean completion time
    workload: streams
    online: true
    objective: mean-completion
  transformer-v1: {workload: transformer, about: "a transformer reading 512 to 3,584 tokens on 4 devices"}
  memory-v1: {workload: memory, about: "trees, Cholesky and transformers of about 300 tasks on 4 devices, with tight memory"}

  # A benchmark with a credit is a public set, whose files are not in this project.
  taillard-v1:
    about: Taillard's job shops, one of each size
    workload: jobshop
    credit: E. Taillard, through tamy0612/JSPLIB; values from ScheduleOpt/benchmarks (CC BY-SA 4.0)
  jsplib-v1:
    about: classic job shops, those of taillard-v1 among them
    workload: jobshop
    credit: Fisher and Thompson, Lawrence, Adams et al., Applegate and Cook, and Taillard, through tamy0612/JSPLIB;
      values from ScheduleOpt/benchmarks (CC BY-SA 4.0)
  fjsp-v1:
    about: Brandimarte's flexible job shops
    workload: flexible
    credit: P. Brandimarte (1993), through SchedulingLab/fjsp-instances; values from ScheduleOpt/benchmarks (CC BY-SA 4.0)
  sinnen-v1:
    about: 7 to 30 tasks on identical processors, with communication and known optima
    workload: identical
    reading: {bandwidth: 1, latency: 0}
    credit: Oliver Sinnen's Parallel and Reconfigurable Computing Lab, University of Auckland, through
      zsuh022/process-scheduler and Neville-Loh/distributed-system-scheduler; values from the files and mohan-cao/revilo
  stg-v1:
    about: the Standard Task Graph Set, 50 and 100 tasks on 2 to 16 identical processors
    workload: identical
    credit: T. Tobita and H. Kasahara (2002); files and values through thelonesailor/MSP
  j30-v1: &psplib
    about: PSPLIB's projects of 30 tasks, one of each parameter class
    workload: projects
    credit: R. Kolisch and A. Sprecher (1997), through ScheduleOpt/optalcp-benchmarks; values from PyJobShop/Experiments
  j60-v1: {<<: *psplib, about: "PSPLIB's projects of 60 tasks, one of each parameter class"}
  j120-v1: {<<: *psplib, about: "PSPLIB's projects of 120 tasks, one of each parameter class"}
  tpch50-v1: &tpch
    about: batches of 50 TPC-H queries on 6,000 cores
    workload: projects
    credit: the test set of Thinklab-SJTU/PPO-BiHyb (Wang et al., 2021), from the traces of Decima (Mao et al., 2019),
      converted to problem files; the published value is that of their critical-path rule, run with whole cores
  tpch100-v1: {<<: *tpch, about: "batches of 100 TPC-H queries on 6,000 cores"}
  tpch150-v1: {<<: *tpch, about: "batches of 150 TPC-H queries on 6,000 cores"}
  wfformat-v1:
    about: WfCommons traces on 8 identical devices
    workload: identical
    reading: &cluster {devices: 8, bandwidth: 125 MB/s, latency: 0}
    credit: the WfCommons project, in wfcommons/WfInstances (doi:10.5281/zenodo.12510982) and wfcommons/pegasus-instances
  dax-v1:
    about: synthetic Pegasus workflows on 8 identical devices
    workload: identical
    reading: *cluster
    credit: the Pegasus workflow generator (Bharathi et al., 2008), through WorkflowSim/WorkflowSim-1.0
  onnx-v1:
    about: image models with roofline times, on 1 CPU and 2 GPUs
    workload: transformer
    reading: {devices: "cpu:1,gpu:2", bandwidth: 16 GB/s, latency: 0}
    credit: the onnx package 1.24.0, in backend/test/data/light
