"""Interleaved rounds, so that a busy spell of the machine strikes every contender alike."""

import gc
import random
import statistics
import time


def cpu_seconds(action):
    gc.collect()
    began = time.process_time()
    action()
    return time.process_time() - began


def compare(contenders, rounds, slow=()):
    """Each contender returns what it cost. Gives the first one's median cost, and each one's median ratio to it.

    Those in `slow` take part in the first round only.
    """
    reference = next(iter(contenders))
    costs = {name: [] for name in contenders}
    for number in range(rounds):
        names = [name for name in contenders if number == 0 or name not in slow]
        for name in random.Random(number).sample(names, len(names)):
            costs[name].append(contenders[name]())
    ratios = {
        name: statistics.median(cost / floor for cost, floor in zip(own, costs[reference], strict=False))
        for name, own in costs.items()
    }
    return statistics.median(costs[reference]), ratios
