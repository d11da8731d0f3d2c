"""Time, memory and error of streampca and its peers. Linux only: memory is read from /proc.

workloads    generates the data from a seed
storage      writes and opens the data in each layout
oracle       finds the correct variances, in float64
contenders   has one function for each way to do a job
limits       has the contenders that do only one part of a job, as limits of speed
measure      runs each contender in a fresh process
child        runs inside such a process
estimate     finds the time that a dry run would have predicted
targets      defines the claims that results must meet
benchmark    groups entries with their targets
suite        lists every benchmark, including those of gaps, genotypes, images, locked, uneven
             and whole_job
sampler      watches the GIL and h5py's lock, for locked
script       is the peer in whole_job
cgroup       limits the memory of a process, for beyond_ram
report       writes the tables and the JSON history
chart        draws the results
page         makes the manual's tables from one run's JSON

`python -m benchmarks` runs the suite. `benchmarks.beyond_ram` and `benchmarks.extremes` are
separate commands, because they need much disk space.
"""
