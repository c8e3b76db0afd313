"Timing contenders in turn, and printing ratios of medians"
from itertools import chain, count
from statistics import median
from time import perf_counter

BS = 64
SL = 512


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
        n = 0
        start = perf_counter()
        while perf_counter() - start < seconds:
            next(batches)
            n += 1
        return n * amount / (perf_counter() - start)
    return run


def calling(job, amount=1e-3):
    "A contender that calls `job` over and over; by default in thousands of calls a second"
    return looping((job() for _ in count()), amount, 0.1)


def medians(contenders, rounds=5):
    "Each contender's median rate. They run in turn, after one round to warm up."
    rates = [{name: run() for name, run in contenders.items()} for _ in range(rounds + 1)][1:]
    return {name: median(o[name] for o in rates) for name in contenders}


def _figure(value): return f'{value:,.0f}' if value >= 100 else f'{value:.3g}'


def row(job, ours, peer, theirs, unit, target=None, ratio=None):
    "Print a line of the table. `target` is the least ratio that we aim for."
    ratio = ours / theirs if ratio is None else ratio
    goal = '' if target is None else f"{target:,g}{'' if ratio >= target else ' (missed)'}"
    cells = job, f'{_figure(ours)} {unit}', peer, _figure(theirs), _figure(ratio), goal
    print(f"| {' | '.join(cells)} |", flush=True)


def race(job, ours, peers, unit, target=1, rounds=5):
    "Time `ours` against the fastest of `peers`. Peers named 'limit: ...' get a line of their own."
    rates = medians({'ours': ours, **peers}, rounds)
    mine = rates.pop('ours')
    limits = {name: rates.pop(name) for name in peers if name.startswith('limit')}
    if rates:
        best = max(rates, key=rates.get)
        row(job, mine, best, rates[best], unit, target)
    for name, rate in limits.items(): row(job, mine, name, rate, unit)
