"Timing contenders in turn, and printing ratios of medians"
import gc
from collections.abc import Callable
from itertools import chain, count, cycle
from statistics import median
from time import perf_counter
from typing import NamedTuple

BS, SL = 64, 512


def once(job, amount):
    "A contender that does `amount` of work in each call of `job`"
    def run():
        start = perf_counter()
        job()
        return amount / (perf_counter() - start)
    return run


def looping(loader, amount, seconds=0.25):
    "A contender that takes batches of `amount` from `loader`, epoch after epoch"
    batches = chain.from_iterable(iter(loader) for _ in count())

    def run():
        n, start = 0, perf_counter()
        while (elapsed := perf_counter() - start) < seconds:
            next(batches)
            n += 1
        return n * amount / elapsed
    return run


def calling(job, amount=1e-3):
    "A contender that calls `job` over and over; by default in thousands of calls a second"
    return looping((job() for _ in count()), amount, 0.1)


def medians(contenders, rounds=5):
    "Each contender's median rate. They run in turn, after one round to warm up."
    rates = [{name: run() for name, run in contenders.items()} for _ in range(rounds + 1)][1:]
    return {name: median(o[name] for o in rates) for name in contenders}


def row(job, ours, peer, theirs, unit, target=None, ratio=None):
    "Print a line of the table. `target` is the least ratio that we aim for."
    ratio = ours / theirs if ratio is None else ratio
    goal = '' if target is None else f"{target:,g}{'' if ratio >= target else ' (missed)'}"
    ours, theirs, ratio = (f'{o:,.0f}' if o >= 100 else f'{o:.3g}' for o in (ours, theirs, ratio))
    print(f'| {job} | {ours} {unit} | {peer} | {theirs} | {ratio} | {goal} |', flush=True)


def race(job, ours, peers, unit, target=1, rounds=5):
    "Time `ours` beside `peers`, and print it against the fastest. Peers named 'limit: ...' get a line of their own."
    rates = medians({'ours': ours, **peers}, rounds)
    mine, limits = rates.pop('ours'), {name: rates.pop(name) for name in peers if name.startswith('limit')}
    if rates: row(job, mine, best := max(rates, key=rates.get), rates[best], unit, target)
    for name, rate in limits.items(): row(job, mine, name, rate, unit)


class Case(NamedTuple):
    "One line of the sweep"
    feature: str
    way: str
    peer: str
    contenders: Callable  # Gives functions that do the job once: 'ours', 'peer', and perhaps 'hand' and 'copy'


def each(f, items):
    "A function that calls `f` on the next of some of `items`"
    return map(f, cycle(items[::len(items) // 200 + 1])).__next__


def _seconds(jobs):
    "Each job's median seconds for a call, over rounds taken in turn"
    def timed(job):
        gc.collect(0)  # loaders hold cycles, and keeping them would leave both sides waiting for new memory
        n, start = 0, perf_counter()
        while (elapsed := perf_counter() - start) < 0.01:
            job()
            n += 1
        return elapsed / n

    def rounds(n): return [{name: timed(job) for name, job in jobs.items()} for _ in range(n)]
    def medians(): return {name: median(o[name] for o in found) for name in jobs}

    found = rounds(1)
    if (slowest := max(found[0].values(), default=0)) > 1:
        found += rounds(2)  # too slow to spare a round for warming up
    else: found = rounds(3 if slowest > 0.05 else 5)
    if 'peer' in jobs and 2 / 3 < medians()['peer'] / medians()['ours'] < 1.5:
        found += rounds(6 * len(found))  # a close race needs more
    return medians()


def ratios(jobs):
    "Our seconds for a call, and how many times that each other job takes"
    gc.disable()  # as in timeit, or one job pays for a collection of the whole benchmark's objects
    # Ours and the peer take turns by themselves: a loader that follows the bare copy loses up to an eighth of its speed
    found = _seconds({name: jobs[name] for name in ('ours', 'peer')})
    found |= _seconds({name: job for name, job in jobs.items() if job and name not in found})
    gc.enable()
    return {name: o if name == 'ours' else o / found['ours'] for name, o in found.items()}
