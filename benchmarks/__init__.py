"""Time, memory and error of streampca and its peers. Linux only: memory is read from /proc.

workloads    the data, generated from a seed        suite      what runs, and the targets
oracle       the right variances, in float64        targets    a claim, as a ratio and a bound
contenders   one function for each way to do it     report     tables and the JSON history
measure      fresh processes, in turn               chart      the picture
child        what runs inside such a process        benchmark  entries and their targets
estimate     what a dry run would have said

`python -m benchmarks` runs the suite. `benchmarks.beyond_ram` and `benchmarks.extremes` are
commands of their own, as they need much disk.
"""
