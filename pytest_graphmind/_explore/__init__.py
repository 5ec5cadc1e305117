"""Runs a scenario again and again, each time with another mishap, and finds the harm that each does.

A `Search` plans the runs from the `catalogue`, and groups their harms into findings. A `Trial` arms one harness with
one plan, and judges that run through its `Watch`. Neither calls an agent: the ways in do, which are `explorer` for
`gm.explore`, `reruns` for `--graphmind-explore`, `example` for Hypothesis,
and `watch_a_test` for a pasted script.
"""
